"""The `fuzzir` command. Each subcommand imports what it needs when it runs, so help is quick."""

import os
import signal
import sys
import traceback

import click

from fuzzir.cli import cases, folders, listings, run, targets
from fuzzir.cli.output import BAD_USAGE, HARNESS_FAILED, complain
from fuzzir.errors import HarnessError, UsageError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fuzzir")
def fuzzir() -> None:
    """Fuzz tensor compilers, and judge their results by error bounds.

    Exit status: 0 clean, 1 findings or a case not as expected, 2 wrong usage or a bad file,
    3 nothing was checked, or fuzzir itself failed.

    \b
    Example: fuzzir run --target tvm --time 20m
    """


for command in (run.run, *cases.COMMANDS, *folders.COMMANDS, *targets.COMMANDS, *listings.COMMANDS):
    fuzzir.add_command(command)


def main() -> None:
    # Every core has a driver, so BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # As Ctrl-C does, so that workers are cleared away.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(_exit_status())


def _exit_status() -> int:
    try:
        return fuzzir.main(prog_name="fuzzir", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        complain(error.format_message())
    except UsageError as error:
        complain(str(error))
    except click.Abort:
        return 128 + signal.SIGINT
    except SystemExit as error:
        # How click leaves when the output is a closed pipe. Its status would mean findings.
        return 128 + signal.SIGPIPE if error.code else 0
    except (HarnessError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            complain(f"{error.filename}: {error.strerror}")
            return BAD_USAGE
        complain(str(error))
        return HARNESS_FAILED
    except Exception:
        traceback.print_exc()
        return HARNESS_FAILED
    return BAD_USAGE
