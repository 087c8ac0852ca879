"""The JVM options and environment variables of both engines."""

import os

from tests.engines.install import JAVA_HOME

JVM_OPTIONS = (
    "-Duser.timezone=UTC",
    "-Dfile.encoding=UTF-8",
    "-Djava.net.preferIPv4Stack=true",
    "-Dcom.amazonaws.sdk.disableEc2Metadata=true",
    # Tests end before the optimising JIT compiler would be beneficial.
    "-XX:TieredStopAtLevel=1",
)


def build_environment(home):
    """Inherit nothing, because the engines would use keys, proxies and Hadoop settings."""
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "HOME": str(home),
        "JAVA_HOME": str(JAVA_HOME),
        "LC_ALL": "C.UTF-8",
        "PATH": f"{JAVA_HOME / 'bin'}{os.pathsep}{os.defpath}",
        "TZ": "UTC",
    }
