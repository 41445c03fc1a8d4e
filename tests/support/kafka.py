"""A real Kafka broker: one KRaft node on loopback, with the default 1 MiB message limit.

Use `kafka.url()` as a queue or a sink.
"""

import contextlib
import os
import subprocess
import time
import uuid
from urllib.parse import urlsplit

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import KafkaError

from support.certificates import self_signed
from support.endpoint import free_port, wait_until
from support.jars import JAVA_OPTIONS, jars

USER, PASSWORD = "rowline", "throw-away-test-password"
SCOPE = "kafka"


class Kafka:
    """Listens in plain text on `server`, with TLS and SASL on `sasl_server`, and with
    mutual TLS on `tls_server`.

    OAUTHBEARER takes an unsigned JWT that has not expired and has the scope `SCOPE`. The broker
    ends a session when its token expires.
    """

    def __init__(self, folder):
        self._folder = folder
        self._java = ["java", *JAVA_OPTIONS]
        self._environment = os.environ | {"CLASSPATH": os.pathsep.join(map(str, jars("kafka")))}
        self.certificate, self.key = self_signed(folder)
        self.server, self.sasl_server, self.tls_server, controller = (
            f"127.0.0.1:{free_port()}" for _ in range(4)
        )
        self._settings = folder / "server.properties"
        self._settings.write_text(self._properties(controller))
        self._process = None

    def _properties(self, controller):
        keystore = self._folder / "keystore.pem"
        keystore.write_text(self.key.read_text() + self.certificate.read_text())
        public = f"PLAINTEXT://{self.server},SASL_SSL://{self.sasl_server},SSL://{self.tls_server}"
        security = "org.apache.kafka.common.security"
        return f"""
            process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@{controller}
            controller.listener.names=CONTROLLER
            listener.security.protocol.map=\
                CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
            listeners={public},CONTROLLER://{controller}
            advertised.listeners={public}
            log.dirs={self._folder / "data"}
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            group.initial.rebalance.delay.ms=0
            log.cleaner.dedupe.buffer.size=2097152
            ssl.keystore.type=PEM
            ssl.keystore.location={keystore}
            ssl.truststore.type=PEM
            ssl.truststore.location={self.certificate}
            listener.name.ssl.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
            listener.name.sasl_ssl.plain.sasl.jaas.config=\
                {security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}" \
                user_$ConnectionString="{PASSWORD}";
            listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=\
                {security}.scram.ScramLoginModule required;
            listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=\
                {security}.oauthbearer.OAuthBearerLoginModule required \
                unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="{SCOPE}";
            listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=3600000
        """

    def __enter__(self):
        storage = ["kafka.tools.StorageTool", "format", "-t", "cm93bGluZS10ZXN0LWthZg"]
        user = ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"]
        command = [*self._java, *storage, "-c", self._settings, *user]
        subprocess.run(command, env=self._environment, check=True)
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with (self._folder / "broker.log").open("ab") as log:
            command = [*self._java, "kafka.Kafka", self._settings]
            self._process = subprocess.Popen(command, env=self._environment, stdout=log, stderr=log)
        wait_until(self._answers, "Kafka to start", seconds=240)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _answers(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"Kafka stopped: {(self._folder / 'broker.log').read_text()}")
        try:
            with self.admin() as admin:
                return bool(admin.describe_cluster()["brokers"])
        except KafkaError:
            return False

    def admin(self):
        return KafkaAdminClient(bootstrap_servers=self.server, bootstrap_timeout_ms=3000)

    def topic(self, partitions=1, **configs):
        """Create a topic and return its name."""
        name = f"events-{uuid.uuid4().hex[:8]}"
        layout = {"num_partitions": partitions, "replication_factor": 1, "configs": configs}
        with self.admin() as admin:
            admin.create_topics({name: layout}, wait_for_metadata=True)
        return name

    def url(self, topic=None):
        """The rowline URL of a topic, by default a new one."""
        return f"kafka://{self.server}/{topic or self.topic()}"

    @contextlib.contextmanager
    def refusing_writes(self, topic):
        """Lower a topic's size limit below that of any event."""
        self._limit(topic, 64)
        try:
            yield
        finally:
            self._limit(topic, 1048588)

    def _limit(self, topic, size):
        def resource(configs):
            return [ConfigResource(ConfigResourceType.TOPIC, topic, configs)]

        def applied():
            found = admin.describe_configs(resource(["max.message.bytes"]), config_filter="all")
            return found["topic"][topic]["max.message.bytes"]["value"] == str(size)

        with self.admin() as admin:
            admin.alter_configs(resource({"max.message.bytes": str(size)}))
            wait_until(applied, "the new limit")
        # The log takes a new setting up a moment after the broker reports it.
        time.sleep(0.3)

    def members(self, url, sink):
        """How many forwarders share the sink's consumer group, once it is stable."""
        group = f"rowline.{urlsplit(url).path[1:]}.{sink}"
        try:
            with self.admin() as admin:
                described = admin.describe_groups([group])[group]
        except KafkaError:
            # A new broker has no group coordinator yet.
            return 0
        return len(described["members"]) if described["group_state"] == "Stable" else 0

    def segment(self, topic):
        """The first log file of a topic's partition 0, as the broker wrote it."""
        return (self._folder / "data" / f"{topic}-0" / f"{0:020}.log").read_bytes()

    def records(self, topic):
        """All that a topic holds, read with a plain consumer."""
        with KafkaConsumer(bootstrap_servers=self.server, auto_offset_reset="earliest") as consumer:
            partitions = [TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            ends, found = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < ends[partition] for partition in partitions):
                for records in consumer.poll(200).values():
                    found += records
            return found


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker
