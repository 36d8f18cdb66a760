"""One Apache Kafka node in KRaft mode, run from its own jars on free loopback ports."""

import base64
import fcntl
import hashlib
import os
import pwd
import re
import secrets
import shutil
import signal
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from infra.service import HOST, LaunchError, LocalService, free_port, run

INSTALL = "Install Java 17 or newer and Maven (Debian: apt-get install default-jre-headless maven)."
MINIMUM_JAVA = 17
DOWNLOAD_SECONDS = 600
POM = Path(__file__).resolve().parent / "broker" / "pom.xml"
# In the checkout, because tests replace HOME.
CACHE = POM.parent / ".jars"
SCRAM_MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")

_JAVA_FLAGS = (
    "-Xms128m",
    "-Xmx512m",
    # The optimising compiler and a parallel collector would compete with the tests for cores.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",  # Its file in /tmp would outlive a kill.
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
)

_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",  # Lets a test's dead consumer be noticed soon.
    "offsets.topic.num.partitions": "2",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "2",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    # A killed broker cannot register again until its old session has run out.
    "broker.session.timeout.ms": "2000",
    "broker.heartbeat.interval.ms": "200",
    "controller.quorum.election.timeout.ms": "200",
    "log.cleaner.dedupe.buffer.size": str(4 * 2**20),  # The default is a quarter of the heap.
    "num.network.threads": "2",
    "num.io.threads": "4",
}


@dataclass(frozen=True, slots=True)
class Security:
    """PEM files and one account, for a SASL_SSL listener and a mutual-TLS one.

    `certificate` must name 127.0.0.1, `key` is unencrypted PKCS #8, and `authority` signs the
    clients' certificates. The account works with PLAIN and with both SCRAM mechanisms. With
    `oauth_keys`, a JWKS file, OAUTHBEARER takes tokens that they signed for the audience `kafka`.
    """

    authority: Path
    certificate: Path
    key: Path
    username: str
    password: str = field(repr=False)
    oauth_keys: Path | None = None

    def __post_init__(self) -> None:
        # Both pass through JAAS and the storage tool's own syntax, which has no escapes.
        if not all(re.fullmatch(r"[\w-]+", s, re.ASCII) for s in (self.username, self.password)):
            raise ValueError("Use only letters, digits, _ and - in the username and password.")


def installed() -> bool:
    return _java() is not None and (_jars_folder().is_dir() or shutil.which("mvn") is not None)


def maven(*arguments: str) -> None:
    """Runs it with this user's own mirrors and cache."""
    if (program := shutil.which("mvn")) is None:
        raise LaunchError(INSTALL)
    command = [program, "--batch-mode", "--quiet", f"--file={POM}", *arguments]
    run(command, seconds=DOWNLOAD_SECONDS, env=os.environ | {"HOME": _real_home()})


def jars() -> Path:
    """The folder of the broker's jars, which Maven fills on first use."""
    folder = _jars_folder()
    if folder.is_dir():
        return folder
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        # Maven's own repository is not safe for two writers either.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.is_dir():
            return folder
        # Renamed when complete, so that an interrupted download is never taken for a cache.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            partial = Path(scratch) / "jars"
            maven(
                "dependency:copy-dependencies",
                "-DincludeScope=runtime",
                f"-DoutputDirectory={partial}",
            )
            partial.rename(folder)
    return folder


class LocalKafka(LocalService):
    """`bootstrap` is a plaintext listener. Topics are never created by being used.

    With `security`, `sasl_bootstrap` is SASL_SSL and `ssl_bootstrap` requires a client
    certificate; without it, both are None. `settings` adds to the broker's configuration.
    """

    _READY = "Kafka Server started"
    _STOP = signal.SIGTERM
    _CRASH = signal.SIGKILL

    def __init__(
        self, *, security: Security | None = None, settings: Mapping[str, str] | None = None
    ) -> None:
        java = _java()
        if java is None:
            raise LaunchError(INSTALL)
        self._java = java
        self.security = security
        self._settings = dict(settings or {})
        self._controller = f"{HOST}:{free_port()}"
        self.bootstrap = f"{HOST}:{free_port()}"
        self.sasl_bootstrap = f"{HOST}:{free_port()}" if security else None
        self.ssl_bootstrap = f"{HOST}:{free_port()}" if security else None
        super().__init__(Path(tempfile.mkdtemp(prefix="minutebook-kafka-")))
        self._settings_file = self.directory / "server.properties"

    def _prepare(self) -> None:
        settings = _SETTINGS | self._listeners() | {"log.dirs": "data"} | self._settings
        cluster_id = base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")
        arguments = ["format", f"--config={self._settings_file}", f"--cluster-id={cluster_id}"]
        if security := self.security:
            settings |= self._secure(security)
            account = f"[name={security.username},password={security.password}]"
            for mechanism in SCRAM_MECHANISMS:
                arguments += ["--add-scram", f"{mechanism}={account}"]
        self._settings_file.write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        run([*self._jvm(), "kafka.tools.StorageTool", *arguments], **self._options())

    def _command(self) -> list[str | Path]:
        return [*self._jvm(), "kafka.Kafka", self._settings_file]

    def _jvm(self) -> list[str | Path]:
        # Compression libraries unpack themselves into the temporary folder.
        own = [f"-Djava.io.tmpdir={self.directory}"]
        if self.security and (keys := self.security.oauth_keys):
            own.append(f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()}")
        return [self._java, *_JAVA_FLAGS, *own, "-cp", jars() / "*"]

    def _listeners(self) -> dict[str, str]:
        addresses = {
            "PLAINTEXT": self.bootstrap,
            "SASL_SSL": self.sasl_bootstrap,
            "SSL": self.ssl_bootstrap,
        }
        advertised = ",".join(f"{name}://{at}" for name, at in addresses.items() if at)
        return {
            "listeners": f"{advertised},CONTROLLER://{self._controller}",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in addresses)]
            ),
            "controller.quorum.voters": f"1@{self._controller}",
        }

    def _secure(self, security: Security) -> dict[str, str]:
        identity = security.key.read_bytes() + b"\n" + security.certificate.read_bytes()
        (self.directory / "identity.pem").write_bytes(identity)
        shutil.copyfile(security.authority, self.directory / "authority.pem")
        modules = "org.apache.kafka.common.security"
        account = f'"user_{security.username}"="{security.password}"'
        logins = {"PLAIN": f"{modules}.plain.PlainLoginModule required {account};"}
        logins |= dict.fromkeys(SCRAM_MECHANISMS, f"{modules}.scram.ScramLoginModule required;")
        oauth = {}
        if security.oauth_keys:
            logins["OAUTHBEARER"] = f"{modules}.oauthbearer.OAuthBearerLoginModule required;"
            handler = "listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class"
            oauth = {
                handler: f"{modules}.oauthbearer.OAuthBearerValidatorCallbackHandler",
                "sasl.oauthbearer.jwks.endpoint.url": security.oauth_keys.as_uri(),
                "sasl.oauthbearer.expected.audience": "kafka",
                "sasl.oauthbearer.clock.skew.seconds": "0",
            }
        return {
            **oauth,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "identity.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "authority.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins),
        } | {
            f"listener.name.sasl_ssl.{mechanism.lower()}.sasl.jaas.config": login
            for mechanism, login in logins.items()
        }


def _jars_folder() -> Path:
    return CACHE / hashlib.sha256(POM.read_bytes()).hexdigest()[:16]


def _java() -> str | None:
    home = os.environ.get("JAVA_HOME")
    for java in (home and shutil.which("java", path=Path(home) / "bin"), shutil.which("java")):
        if java and _java_version(java) >= MINIMUM_JAVA:
            return java
    return None


def _java_version(java: str) -> int:
    try:
        found = re.search(r'version "(\d+)', run([java, "-version"]))
    except LaunchError:  # macOS has a `java` that only says that there is none.
        return 0
    return int(found[1]) if found else 0


def _real_home() -> str:
    """Where Maven's mirrors and proxies are configured, whatever a test has made of HOME."""
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return str(Path.home())
