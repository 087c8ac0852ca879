"""`fanout_peer.py URL CSV`: the usual pandas script.

It sends 1,000 rows per request, sequentially, and confirms no result.
"""

import sys

import pandas
import requests

url, path = sys.argv[1:]
session = requests.Session()
token = session.post(f"{url}/v2/token", json={"account_id": 1}).json()["access_token"]
frame = pandas.read_csv(path, dtype=str, keep_default_na=False)
for start in range(0, len(frame), 1_000):
    session.put(
        f"{url}/data/v1/async/dataextensions/key:Audience/rows",
        json={"items": frame[start : start + 1_000].to_dict("records")},
        headers={"Authorization": f"Bearer {token}"},
    ).raise_for_status()
