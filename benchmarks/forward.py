"""From Kafka to a null sink, beside a bare consume loop; and two forwarders beside one."""

import shutil
import time
import uuid
from contextlib import ExitStack, closing
from functools import partial

from kafka import KafkaConsumer

from benchmarks import _events
from benchmarks._measure import function, medians, process, scratch, timed
from benchmarks._report import not_measured, rate, row
from rowline._core.address import Address
from rowline.collector.delivery.collector import Collector
from rowline.collector.delivery.forwarder import Forwarder
from rowline.collector.delivery.retry import Backoff
from rowline.collector.delivery.routes import Filter, Route
from rowline.collector.delivery.state import DeliveryState, Outcomes
from rowline.collector.queues import READ_EVENTS
from rowline.collector.sinks import BatchSink
from rowline.facets.envelope import digest, read_envelope
from support.endpoint import Endpoint, wait_until
from support.kafka import Kafka
from support.processes import Process

EVENTS = 60_000
HTTP_EVENTS, HTTP_SECONDS = 1200, 0.05
PEER = "a bare kafka-python loop"


def clocks():
    return time.perf_counter(), time.process_time()


def check_order(numbers, count):
    """Every event came once, and each table's in order."""
    by_table = partial(sorted, key=lambda number: number % _events.TABLES)
    assert by_table(map(int, numbers)) == by_table(range(count))


class NullSink:
    """Notes which events it saw, and the clocks at the first and at the last."""

    def __init__(self):
        self.numbers, self.first, self.last = [], None, None

    def send(self, event):
        self.note([event])

    def close(self):
        pass

    def note(self, events):
        self.first = self.first or clocks()
        self.numbers += [event[_events.NUMBER] for event in events]
        if len(self.numbers) >= EVENTS:
            self.last = clocks()

    def answer(self):
        """Wall and CPU seconds."""
        check_order(self.numbers, EVENTS)
        return self.last[0] - self.first[0], self.last[1] - self.first[1]


class NullBatchSink(NullSink):
    send_batch = NullSink.note


def forward(url, sink):
    """All that `rowline forward` does: checks, order, duplicates, checkpoints."""
    name = uuid.uuid4().hex
    assert isinstance(sink, BatchSink) == isinstance(sink, NullBatchSink)
    with scratch() as state, Collector(state, url) as collector:
        route = Route(name, Filter(Address("null:")), sink)
        delivery = Forwarder(route, collector.queue, state, Backoff())
        wait_until(lambda: time.sleep(0.2) or sink.last, seconds=600)
        delivery.drain()
        delivery.join()
        [status] = collector.status()
        assert (status.lag, status.totals.delivered) == (0, EVENTS), status
    return sink.answer()


def consume(server, topic):
    """No group, and no commits. Larger polls and fetches were no faster."""
    sink = NullSink()
    with KafkaConsumer(
        topic, bootstrap_servers=server, auto_offset_reset="earliest", max_poll_records=500
    ) as consumer:
        deadline = time.monotonic() + 600
        while not sink.last and time.monotonic() < deadline:
            for records in consumer.poll(100).values():
                sink.note([record.value for record in records])
    return sink.answer()


def measured(call, *arguments):
    """Without the time that it takes to connect."""
    cost = function(call, *arguments)
    return cost._replace(wall=cost.answer[0], cpu=cost.answer[1])


def steps(folder):
    """What a forwarder does to an event beyond consuming it, each step alone."""
    events = [_events.event(number) for number in range(EVENTS)]

    def remember():
        with closing(DeliveryState(folder)) as state:
            for first in range(0, EVENTS, READ_EVENTS):
                assert not state.seen("null", digests.answer[first : first + READ_EVENTS])
            for first in range(0, EVENTS, 5 * READ_EVENTS):
                recent = digests.answer[first : first + 5 * READ_EVENTS]
                state.record("null", Outcomes(recent), None)

    digests = timed(list, map(digest, events))
    costs = timed(all, map(read_envelope, events)), digests, timed(remember)
    checking, hashing, remembering = (f"{cost.cpu / EVENTS * 1e6:.1f} µs" for cost in costs)
    return f"envelope {checking}, SHA-256 {hashing}, memory of duplicates {remembering}"


def share(kafka, forwarders):
    """The processes of `rowline forward`, on four partitions, to a slow HTTP sink."""
    url = kafka.url(kafka.topic(partitions=4)) + "?partition_by=job"
    arrivals = []

    def answer(request):
        arrivals.append(time.perf_counter())
        time.sleep(HTTP_SECONDS)
        return 201

    with scratch() as folder, Endpoint() as endpoint, ExitStack() as stack:
        endpoint.answer = answer
        forward = ("forward", "--queue", url, "--sink", endpoint.url, "--state")
        running = [stack.enter_context(Process(*forward, n, cwd=folder)) for n in range(forwarders)]
        wait_until(lambda: time.sleep(0.3) or kafka.members(url, endpoint.url) == forwarders)
        before = {each.child.pid: process(each.child.pid) for each in running}
        write(url, HTTP_EVENTS)
        wait_until(lambda: len(endpoint.events) >= HTTP_EVENTS)
        costs = [process(pid).since(earlier) for pid, earlier in before.items()]
    check_order((event[_events.NUMBER] for event in endpoint.events), HTTP_EVENTS)
    return costs[0]._replace(wall=arrivals[-1] - arrivals[0], cpu=sum(cost.cpu for cost in costs))


def write(url, count):
    with scratch() as state, Collector(state, url) as collector:
        return collector.put(map(_events.event, range(count)))


def run(full):
    if not (shutil.which("java") and shutil.which("mvn")):
        not_measured("Kafka to a null sink", PEER, "Kafka needs Java and Maven")
        return
    with scratch() as folder, Kafka(folder) as kafka:
        topic = kafka.topic()
        written = function(write, kafka.url(topic), EVENTS)
        batched, single, bare = medians(
            partial(measured, forward, kafka.url(topic), NullBatchSink()),
            partial(measured, forward, kafka.url(topic), NullSink()),
            partial(measured, consume, kafka.server, topic),
        )
        for takes, ours in (("batches", batched), ("single events", single)):
            work = f"Kafka to a null sink that takes {takes}"
            figures = rate(ours, EVENTS), PEER, rate(bare, EVENTS)
            row(work, *figures, bare.wall / ours.wall, at_least=0.4, unit="x its rate")
        row("Steps of that, each alone", function(steps, folder).answer)
        row("Writing to one Kafka partition", rate(written, EVENTS))
        one, two = share(kafka, 1), share(kafka, 2)
    work = f"Two forwarders to an HTTP sink that takes {HTTP_SECONDS * 1000:.0f} ms"
    figures = rate(two, HTTP_EVENTS), "one", rate(one, HTTP_EVENTS)
    row(work, *figures, one.wall / two.wall, unit="x faster")
