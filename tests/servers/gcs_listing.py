"""Converts the emulator's listing, which is always one page of JSON, to pages or to XML."""

import json
from xml.sax.saxutils import escape

PAGE_SIZE = 3


def select_page(body, query):
    """Return the page that `query` requests. Prefixes count towards its size, as in GCS."""
    listing = json.loads(body)
    entries = [item["name"] for item in listing["items"]] + listing["prefixes"]
    start = max(query.get("pageToken", ""), query.get("startOffset", ""))
    end = query.get("endOffset")
    names = sorted(name for name in entries if name >= start and (not end or name < end))
    size = min(PAGE_SIZE, int(query.get("maxResults", PAGE_SIZE)))
    page_names = names[:size]
    listing["items"] = [item for item in listing["items"] if item["name"] in page_names]
    listing["prefixes"] = [prefix for prefix in listing["prefixes"] if prefix in page_names]
    if len(names) > size:
        listing["nextPageToken"] = names[size]
    return json.dumps(listing).encode()


def convert_to_xml(body):
    """Return the XML API's listing, which local-bigquery needs to expand a wildcard URI."""
    listing = json.loads(body)
    entries = [
        f"<Contents><Key>{escape(item['name'])}</Key>"
        f"<LastModified>{item['updated']}</LastModified>"
        f"<ETag>&quot;{item['generation']}&quot;</ETag><Size>{item['size']}</Size></Contents>"
        for item in listing["items"]
    ] + [
        f"<CommonPrefixes><Prefix>{escape(prefix)}</Prefix></CommonPrefixes>"
        for prefix in listing["prefixes"]
    ]
    return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()
