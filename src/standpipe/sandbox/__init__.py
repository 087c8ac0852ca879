"""A Marketing Cloud simulator on loopback, for the demo, for tests and for trial loads.

It shares no code with the client, so that the same mistake cannot pass on both sides. It follows
Salesforce's documentation and public recordings, and has not been compared with a real account. A
comment that starts with "Invented" marks behaviour that neither source specifies.
"""

from standpipe.sandbox.faults import Faults
from standpipe.sandbox.fields import Field
from standpipe.sandbox.server import Sandbox

__all__ = ["Faults", "Field", "Sandbox"]
