from markdown_it import MarkdownIt

from standpipe.fanout.result import FanoutResult, TargetOutcome
from standpipe.flows.summary import render_summary


def list_summary_links(rejects):
    target = TargetOutcome(name="a/People", read=1, rejected=1, rejects=rejects)
    blocks = MarkdownIt().parse(render_summary(FanoutResult(targets=[target])))
    return [
        token.attrs["href"] for block in blocks for token in block.children or [] if token.attrs
    ]


def test_summary_links_bucket_rejects_to_cloud_console():
    assert list_summary_links("gs://b/state/a (1)_#.csv") == [
        "https://console.cloud.google.com/storage/browser/_details/b/state/a%20%281%29_%23.csv"
    ]
    assert list_summary_links("s3://b/x&y.csv") == [
        "https://console.aws.amazon.com/s3/object/b?prefix=x%26y.csv"
    ]
    assert list_summary_links("/state/[a](b).csv") == []


def test_summary_truncates_long_table_and_counts_omitted_rows():
    page = render_summary(
        FanoutResult(targets=[TargetOutcome(name=f"u{index}/P") for index in range(203)])
    )
    assert "| u199/P |" in page
    assert page.endswith("And 3 more.")
