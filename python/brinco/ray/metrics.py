"""The replicas' Prometheus text: merged for /metrics, and copied into Ray's own metrics."""

from collections.abc import Iterable, Mapping

from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from ray.serve import metrics


class _Merged:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self._families: dict[str, Metric] = {}
        for replica, text in texts.items():
            for family in text_string_to_metric_families(text):
                merged = self._families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    merged.add_sample(sample.name, sample.labels | {"replica": replica}, sample.value)

    def collect(self) -> Iterable[Metric]:
        return self._families.values()


def merge(texts: Mapping[str, str]) -> bytes:
    """One text, in which each sample has the label `replica`."""
    return bytes(generate_latest(_Merged(texts)))


class Exporter:
    """Copies counters and gauges. Of histograms it copies only sums and counts, since Ray's take no buckets."""

    def __init__(self) -> None:
        self._gauges: dict[str, metrics.Gauge] = {}
        self._counters: dict[str, metrics.Counter] = {}
        self._counted: dict[tuple[str, ...], float] = {}

    def export(self, text: str) -> None:
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                if sample.name.endswith("_bucket"):
                    continue
                name, labels = sample.name.replace(":", "_").removesuffix("_total"), sample.labels
                if family.type == "counter":
                    self._count(name, family.documentation, labels, sample.value)
                    continue
                if name not in self._gauges:
                    self._gauges[name] = metrics.Gauge(name, family.documentation, tuple(labels))
                self._gauges[name].set(sample.value, dict(labels))

    def _count(self, name: str, description: str, labels: dict[str, str], total: float) -> None:
        if name not in self._counters:
            self._counters[name] = metrics.Counter(name, description, tuple(labels))
        key = (name, *labels.values())
        if (increase := total - self._counted.get(key, 0)) > 0:
            self._counters[name].inc(increase, dict(labels))
            self._counted[key] = total
