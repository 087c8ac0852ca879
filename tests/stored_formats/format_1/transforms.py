"""The `transform` with which the table `visitors` was loaded."""

from hashlib import sha256


def hash_email(frame):
    return frame.assign(email=[sha256(email.encode()).hexdigest()[:12] for email in frame["email"]])
