"""The `dynamo-retry` command, as its user meets it."""

import os
import re
import signal
import subprocess
import sys
import venv
from contextlib import contextmanager, suppress
from pathlib import Path

import botocore
import pytest

import dynamo_retry
from dynamo_retry.cli import main
from dynamo_retry.policy.classification import CODES, TREATMENTS
from dynamo_retry.policy.reasons import KNOWN_REASONS
from dynamo_retry.testing import FakeDynamoDB

RUN = [sys.executable, "-m", "dynamo_retry", "run", "--"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, fork and sh")


@pytest.fixture
def cli(capfd):
    """Runs the command in this process, and returns its status, stdout and stderr."""

    def call(*argv):
        try:
            status = main([str(each) for each in argv])
        except SystemExit as stop:
            status = stop.code
        return status, *capfd.readouterr()

    return call


@pytest.fixture
def aimed(server, monkeypatch):
    """The server, with child processes aimed at it."""
    for name, value in (server.environ | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    return server


def rows(text):
    return {cells[0]: cells[1:] for cells in (re.split(r"\s{2,}", line.strip()) for line in text.splitlines())}


@pytest.mark.parametrize("command", ["", "demo", "run", "settings", "explain"])
def test_help(cli, command):
    status, out, _ = cli(*command.split(), "--help")
    assert status == 0
    assert out.startswith(f"usage: dynamo-retry {command}")


def test_no_arguments_and_version(cli):
    assert {"demo", "run", "settings", "explain"} <= rows(cli()[1]).keys()
    assert re.fullmatch(rf"dynamo-retry [\d.]+ \(botocore {botocore.__version__}\)\n", cli("--version")[1])


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        ("dmeo", 2, "invalid choice"),
        ("explain", 2, "NAME"),
        ("explain ThrotlingExeption", 2, "did you mean ThrottlingException?"),
        ("explain keyrange", 2, "or TableWriteKeyRangeThroughputExceeded"),
        ("explain ???", 2, "not a known error code"),
        *[(f"demo --seconds {value}", 2, "from 1 to 120") for value in ("0", "-1", "nan", "1e9", "soon")],
        ("run", 2, "name a program"),
        ("run --", 2, "name a program"),
        ("run -- ./missing.py", 127, "try: dynamo-retry run -- python ./missing.py"),
        pytest.param("run -- /", 126, "Permission denied", marks=posix),
    ],
)
def test_a_mistake_gets_a_message(cli, argv, status, message):
    result = cli(*argv.split())
    assert result[:2] == (status, "")
    assert message in result[2]


@pytest.mark.parametrize(
    ("name", "typed", "shown"),
    [
        ("DEADLINE", " 90 Seconds", "90s"),
        ("DEADLINE", "120", "2m"),
        ("DEADLINE", "inf", "unlimited"),
        ("BASE_DELAY", "0.007", "7ms"),
        ("MAX_QUEUE_WAIT", "0", "0s"),
        ("MAX_ATTEMPTS", "3", "3"),
        ("PACING", "Off", "false"),
        ("ENABLED", "yes", "true"),
        ("LIMITS", "Orders:WRITE=200; Orders/by-user:read=0.5", "Orders:write=200,Orders/by-user:read=0.5"),
        ("METRICS", "both", "emf,otel"),
    ],
)
def test_settings_shows_values_that_can_be_typed_back(cli, monkeypatch, name, typed, shown):
    for value in (typed, shown):
        monkeypatch.setenv(f"DYNAMO_RETRY_{name}", value)
        found = rows(cli("settings")[1])
        assert found[f"DYNAMO_RETRY_{name}"] == [shown, "environment"]
        assert found["DYNAMO_RETRY_MAX_DELAY"] == ["5s", "default"]


@pytest.mark.parametrize("argv", [["settings"], ["run", "--", sys.executable, "-c", "print('started')"]])
def test_a_bad_setting_stops_everything(cli, monkeypatch, argv):
    monkeypatch.setenv("DYNAMO_RETRY_DEADLINE", "soon")
    status, out, err = cli(*argv)
    assert (status, out) == (2, "")
    assert err.startswith("dynamo-retry: DYNAMO_RETRY_DEADLINE is 'soon'")


@pytest.mark.parametrize(
    ("typed", "name", "says"),
    [
        ("throttling", "ThrottlingException", "ThrottledRequests"),
        ("com.amazon.coral.availability#ThrottlingException", "ThrottlingException", "paced"),
        ("botocore.errorfactory.ResourceNotFoundException:", "ResourceNotFoundException", "region"),
        ("RequestLimitExceededException", "RequestLimitExceeded", "throttle"),
        ("CONDITIONAL_CHECK_FAILED", "ConditionalCheckFailedException", "ConditionalCheckFailedRequests"),
        ("ThrottlingError", "ThrottlingError", "paced"),
        ("transactioncanceled", "TransactionCanceledException", "same token"),
        ("IdempotentParameterMismatch", "IdempotentParameterMismatchException", "Not retried"),
        ("500", "500", "SystemErrors"),
        ("503", "503", "metric none"),
        ("ReplicatedWriteConflict", "ReplicatedWriteConflictException", "metric none"),
        ("readtimeouterror", "ReadTimeoutError", "only if that is safe"),
        ("outcomeunknown", "OutcomeUnknown", "transact"),
    ],
)
def test_explain_takes_a_name_as_people_have_it(cli, typed, name, says):
    status, out, _ = cli("explain", typed)
    assert (status, out.split()[0]) == (0, name)
    assert {"kind", "treatment", "metric", "remedy"} <= rows(out).keys()
    assert says in " ".join(out.split())


def test_explain_agrees_with_the_library(cli):
    for code, kind in CODES.items():
        assert f"{code} kind {kind} treatment {TREATMENTS[kind]}" in " ".join(cli("explain", code)[1].split())
    for reason in map(dynamo_retry.ThrottlingReason, KNOWN_REASONS):
        text = " ".join(cli("explain", reason.reason.lower())[1].split())
        assert text.endswith(f"metric {reason.metric} remedy {reason.advice}")


def test_demo_measures_both_and_ignores_the_users_configuration(cli, request, monkeypatch):
    server = FakeDynamoDB(http=True)  # not the fixture: the skipped waits of 32 threads would use up their deadlines
    request.addfinalizer(server.close)
    hostile = {"AWS_PROFILE": "missing", "AWS_MAX_ATTEMPTS": "1", "dynamo_retry_enabled": "false"}
    for name, value in (hostile | dict.fromkeys(("http_proxy", "AWS_ENDPOINT_URL"), server.endpoint_url)).items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    status, out, err = cli("demo", "--seconds", "1")
    found = rows(out)
    assert (status, err, server.requests, dict(os.environ)) == (0, "", [], before)
    assert found["reads sent"][0] == "50"
    assert (found["rows loaded, of 29"][1], found["live calls failed"][1]) == ("29", "0")
    assert found["orders stored, of 20"][1] == "20"
    assert found["counted twice"] == ["1", "0"]
    assert found["raised OutcomeUnknown"] == ["0", "1"]
    sent, refused = (int(found[label][1]) for label in ("requests sent", "requests refused"))
    assert sent == 22 + refused
    assert f"22 calls took {sent} attempts" in out  # the server's count and the plugin's agree
    assert ("TableWriteProvisionedThroughputExceeded" in out) == bool(refused)  # a slow machine is never throttled


def test_demo_without_moto(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "moto", None)
    assert cli("demo") == (
        1,
        "",
        'dynamo-retry: the demo needs moto. In a clone of the project, run: pip install ".[testing]"\n',
    )


FAMILY = """
import multiprocessing, os, signal, subprocess, sys
import boto3

def put(name):
    response = boto3.client("dynamodb").put_item(TableName="orders", Item={"pk": {"S": name}})
    assert ("DynamoRetry" in response["ResponseMetadata"]) == (name in ("parent", "fork"))

if __name__ == "__main__" and sys.argv[1:]:
    put("killed")
    os.kill(os.getpid(), signal.SIGKILL)
elif __name__ == "__main__":
    put("parent")
    for method in ("fork", "spawn"):
        worker = multiprocessing.get_context(method).Process(target=put, args=[method])
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    subprocess.run([sys.executable, __file__, "child"])
    print("done")
    sys.exit(7)
"""


@posix
def test_run_covers_every_process_and_counts_each_call_once(cli, aimed, tmp_path):
    aimed.throttle()
    aimed.throttle(after=1)
    (tmp_path / "app.py").write_text(FAMILY)
    status, out, err = cli("run", "--", "sh", "-c", '"$0" "$1"', sys.executable, tmp_path / "app.py")
    assert (status, out, len(aimed.items("orders"))) == (7, "done\n", 4)
    assert err.count("dynamo_retry: ") == 1
    assert rows(err)["orders"][:4] == ["PutItem", "4", "6", "2"]
    assert "orders was throttled: TableWriteProvisionedThroughputExceeded" in err


OWN_REGISTRATIONS = """
import boto3, dynamo_retry, gc
own = dynamo_retry.register()
client = boto3.client("dynamodb")
client.list_tables()
with dynamo_retry.register(client):
    for number in range(100):  # with long names, more than one file of totals
        try:
            client.describe_table(TableName=f"{number:0250}")
        except client.exceptions.ResourceNotFoundException:
            pass
gc.collect()
print(own.stats().total.calls)
"""


def test_run_reports_on_a_programs_own_registrations(cli, aimed):
    result = cli("run", sys.executable, "-c", OWN_REGISTRATIONS)
    assert result == (0, "1\n", "dynamo_retry: 101 calls, none throttled, retried or delayed.\n")


def test_run_keeps_sitecustomize_and_arguments_and_imports_nothing_early(cli, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("owner = 'user'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = "import sys; m = sys.modules; print(m['sitecustomize'].owner, 'botocore' in m, *sys.argv[1:])"
    result = cli("run", "--", sys.executable, "-c", code, "--", "--help")
    assert result == (0, "user False -- --help\n", "dynamo_retry: no DynamoDB calls were seen.\n")


@posix
def test_run_in_a_virtualenv_without_the_package(cli, aimed, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    for each in Path(botocore.__file__).parents[1].iterdir():
        if "dynamo_retry" not in each.name and each.suffix != ".pth":
            (packages / each.name).symlink_to(each)
    (tmp_path / "app.py").write_text("import boto3; print(boto3.client('dynamodb').list_tables()['TableNames'])")
    status, out, err = cli("run", "--", tmp_path / "env/bin/python", tmp_path / "app.py")
    assert (status, out) == (0, "['orders']\n")
    assert "runs without the plugin: No module named 'dynamo_retry'" in err


@contextmanager
def started(code):
    """The command in a process group of its own, once its program has printed a line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*RUN, sys.executable, "-uc", code], text=True, start_new_session=True, **pipes) as command:
        try:
            command.stdout.readline()
            yield command
        finally:
            if command.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(command.pid, signal.SIGKILL)


@posix
def test_run_dies_of_the_programs_signal_after_reporting():
    with started("print(); input()") as command:
        command.terminate()
        assert command.wait() == -signal.SIGTERM
        assert command.stderr.read() == "dynamo_retry: no DynamoDB calls were seen.\n"


ECHO_SIGNALS = """
import signal
wanted = [signal.SIGINT, signal.SIGUSR1, signal.SIGTERM]
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print()
while (got := signal.sigwait(wanted)) != signal.SIGTERM:
    print(got.name)
raise SystemExit(3)
"""


@posix
def test_each_signal_reaches_the_program_once():
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        pytest.skip("a background job inherits an ignored SIGINT")
    with started(ECHO_SIGNALS) as command:
        # Ctrl-C goes to the whole group. A second copy would show in place of the signal that follows it.
        for send, name in [(os.kill, "SIGUSR1"), (os.killpg, "SIGINT"), (os.kill, "SIGUSR1"), (os.kill, "SIGINT")]:
            send(command.pid, signal.Signals[name])
            assert command.stdout.readline() == f"{name}\n"
        command.terminate()
        assert (command.wait(), command.stdout.read()) == (3, "")


def test_settings_shows_the_profile_and_each_table(cli, monkeypatch):
    monkeypatch.setenv("DYNAMO_RETRY_PROFILE", "web")
    monkeypatch.setenv("DYNAMO_RETRY_TABLES", "sessions:deadline=200ms,archive:profile=background")
    out = cli("settings")[1]
    assert rows(out)["DYNAMO_RETRY_DEADLINE"] == ["2s", "profile web"]
    assert rows(out)["sessions"] == ["deadline", "200ms", "DYNAMO_RETRY_TABLES"]
    assert re.search("archive +deadline +10m +profile background", out)


COUNTER = """
import boto3, dynamo_retry
dynamo_retry.register(enabled=True)
orders = boto3.resource("dynamodb").Table("orders")
orders.update_item(Key={"pk": "a"}, UpdateExpression="ADD n :one", ExpressionAttributeValues={":one": 1})
"""


def test_run_can_just_observe(cli, aimed):
    aimed.lose_reply()
    status, _, err = cli("run", "--observe", "--", sys.executable, "-c", COUNTER)
    assert (status, aimed.items("orders")) == (0, [{"pk": "a", "n": 2}])
    assert "Writes that may have been applied twice: 1" in err
    assert rows(err)["orders"] == ["UpdateItem", "1", "1"]


PACED = """
import boto3, sys
boto3.resource("dynamodb").Table("orders").put_item(Item={"pk": "a"})
sys.stdin.readline()
"""


@posix
def test_run_shows_progress_on_a_terminal(aimed, monkeypatch):
    monkeypatch.setenv("DYNAMO_RETRY_LIMITS", "orders:write=10")
    (screen, terminal), seen = os.openpty(), b""
    with subprocess.Popen([*RUN, sys.executable, "-c", PACED], stdin=subprocess.PIPE, stderr=terminal):
        os.close(terminal)
        while not seen.endswith(b"orders\r"):
            seen += os.read(screen, 1000)
    os.close(screen)
    assert seen == b"\r\x1b[Kdynamo-retry: 1 item, 1 unit, 1 units/s, pacing orders\r"
