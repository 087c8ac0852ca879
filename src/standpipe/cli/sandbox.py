"""The `sandbox` command, which serves the Marketing Cloud simulator."""

import json
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter, validators

from standpipe.errors import ConfigError
from standpipe.sandbox import Faults, Field, Sandbox
from standpipe.storage.private import create_private_directory, create_private_file
lazy from standpipe.sandbox import samples

_FAULTS_PARAMETER = Parameter(name="*", group=Group("Faults", sort_key=9))


def sandbox(
    *,
    folder: Path = Path(".standpipe/sandbox"),
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 0,
    unit: Annotated[list[str] | None, Parameter(negative=())] = None,
    faults: Annotated[Faults | None, _FAULTS_PARAMETER] = None,
) -> int:
    """Serve a simulated Marketing Cloud on loopback, to test a fan-out.

    $ standpipe sandbox --unit brand-a --deadlock-chance 0.1

    Parameters
    ----------
    folder
        The output directory for each unit's credentials and a sample audience.
    port
        The port to listen on. 0 selects a free port.
    unit
        A business unit's name. Repeat it for each unit. The default is three sample brands.
    """
    try:
        server = Sandbox(port, faults)
    except OSError as error:
        raise ConfigError(f"Cannot listen on port {port}: {error.strerror}.") from error
    with server:
        units = [server.add_unit(name) for name in dict.fromkeys(unit or samples.BRANDS)]
        create_private_directory(folder)
        for business_unit in units:
            business_unit.add_data_extension(
                "Audience", [*samples.AUDIENCE_FIELDS, Field("InAudience", "Boolean")]
            )
            location = business_unit.add_file_location(
                "Imports", folder / "imports" / business_unit.name
            )
            credentials = {**business_unit.credentials, "file_location": location}
            _write_credentials(
                folder / f"{business_unit.name}.json", json.dumps(credentials, indent=2)
            )
        if not (audience := folder / "audience.csv").exists():
            samples.write_audience(audience, 1_000)
        unit_names = ", ".join(business_unit.name for business_unit in units)
        print(f"Serving {unit_names} at {server.url}. Ctrl-C stops it. Try:")
        print(f"  standpipe fanout {audience} --config {folder} --to '*/Audience'", flush=True)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
        for business_unit in units:
            for key, extension in business_unit.data_extensions.items():
                print(f"{business_unit.name}/{key} holds {extension.row_count:,} rows.")
    return 0


def _write_credentials(path: Path, text: str) -> None:
    """Write a private credentials file. Raise `ConfigError` if `path` holds other credentials."""
    if path.exists() and '"auth_url": "http://127.0.0.1:' not in path.read_text(errors="replace"):
        raise ConfigError(
            f"{path} was not written by the sandbox. Set --folder to another directory."
        )
    create_private_file(path)
    path.write_text(text)
