"""Writes the dashboards: `uv run python deploy/grafana/build.py`."""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.builders.common import TableSortByFieldState
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = model.DataSourceRef(type_val="prometheus", uid="prometheus")
# Grafana's own escaping for PromQL differs between versions, and misses quotes. Percent-encoding leaves none to escape.
CHOSEN = 'and on (key) grbf_key_info{encoded="${key:percentencode}"}'
KEY_LINK = "/d/grbf-key?var-key=${__value.raw:percentencode}&${__url_time_range}"
ANNOTATION_TEXTS = {
    "titleFormat": "{{kind}}: {{id}}",
    "textFormat": "{{summary}}",
    "tagKeys": "severity,label",
    "step": "15s",
}
STAGES = {"0": "annealing", "1": "learning what is normal", "2": "watching"}


def lines(title, queries, unit="short", span=12):
    panel = timeseries.Panel().title(title).datasource(SOURCE).unit(unit).span(span).height(8)
    for ref, (legend, expression) in zip("ABCD", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(ref).expr(expression).legend_format(legend))
    return panel


def number(title, expression, unit="short", names=None):
    panel = stat.Panel().title(title).datasource(SOURCE).unit(unit).span(6).height(4)
    panel.color_mode(common.BigValueColorMode.NONE).with_target(
        prometheus.Dataquery().ref_id("A").expr(expression).instant()
    )
    texts = {value: model.ValueMappingResult(text=name) for value, name in (names or {}).items()}
    return panel.mappings([model.ValueMap(options=texts)]) if names else panel


def listing(title, expression, value, span=24, unit="short", is_descending=True):
    """A table of series, in order, whose keys link to their own dashboards."""
    query = prometheus.Dataquery().ref_id("A").expr(expression).instant().format(PromQueryFormat.TABLE)
    hidden = dict.fromkeys(("Time", "__name__", "instance", "job"), True)
    tidy = model.DataTransformerConfig(
        id_val="organize", options={"excludeByName": hidden, "renameByName": {"Value": value}}
    )
    link = model.DynamicConfigValue(id_val="links", value=[{"title": "Open this key", "url": KEY_LINK}])
    panel = (
        table.Panel().title(title).datasource(SOURCE).span(span).height(8).with_target(query).with_transformation(tidy)
    )
    panel.with_override(model.MatcherConfig(id_val="byName", options="key"), [link])
    units = model.DynamicConfigValue(id_val="unit", value=unit)
    panel.with_override(model.MatcherConfig(id_val="byName", options=value), [units])
    return panel.sort_by([TableSortByFieldState().display_name(value).desc(is_descending)]).no_value("none")


def board(uid, title, panels):
    built = dashboard.Dashboard(title).uid(uid).tags(["grbf"]).refresh("10s").time("now-30m", "now")
    built.link(dashboard.DashboardLink("grbf-stream").type(model.DashboardLinkType.DASHBOARDS).tags(["grbf"]))
    for panel in panels:
        built.with_panel(panel)
    return built


def open_alerts(only=""):
    return listing(
        "Open alerts", f"grbf_alert_info * on (instance, id) group_left grbf_alert_pages {only}".strip(), "pages"
    )


def standing_changes(only=""):
    return listing("Standing changes: accept, name or repair them", f"grbf_standing_info {only}".strip(), "listed")


def time_left(title, expression, span):
    return listing(title, expression, "time left", span, "s", is_descending=False)


def fleet():
    return board("grbf-fleet", "grbf: fleet", [
        number("Keys", "sum(grbf_keys)"),
        number("Open alerts", "sum(grbf_open_alerts)"),
        number("Alerts that page", "sum(grbf_alert_pages) or vector(0)"),
        number("Samples a second", "sum(rate(grbf_samples_total[$__rate_interval]))"),
        open_alerts(),
        standing_changes(),
        time_left("Nearest to a limit", 'bottomk(50, grbf_key_time_left_seconds{estimate="likeliest"})', 12),
        listing("Furthest from their baselines", "topk(50, abs(grbf_wear_distance))", "standard deviations", 12),
        listing("Worst machines first (above 1 an alert opens)", "topk(50, grbf_key_level)", "level", span=8),
        lines("The highest levels", {"{{key}}": "topk(8, clamp(grbf_key_level, 0, 5))"}, span=16),
        lines("Open alerts by kind", {"{{kind}}": "sum by (kind) (grbf_open_alerts)"}),
        lines("Warm-up", {"{{key}}": "bottomk(8, grbf_key_progress)"}, "percentunit"),
    ])  # fmt: skip


def key():
    built = board("grbf-key", "grbf: one key", [
        number("Stage", f"grbf_key_stage {CHOSEN}", names=STAGES),
        number("Warm-up", f"grbf_key_progress {CHOSEN}", "percentunit"),
        number("Samples", f"grbf_key_samples_total {CHOSEN}"),
        number("Neurons", f"grbf_key_neurons {CHOSEN}"),
        lines("Log-likelihood", {
            "moving average": f"grbf_key_log_likelihood {CHOSEN}",
            "threshold": f"grbf_key_threshold {CHOSEN}",
        }),
        lines("Alert level (above 1 an alert opens)", {"level": f"clamp(grbf_key_level, 0, 5) {CHOSEN}"}),
        open_alerts(CHOSEN),
        standing_changes(CHOSEN),
        lines("Standard deviations from the baseline", {"{{feature}}": f"grbf_wear_distance {CHOSEN}"}, span=8),
        listing("Trends", f"grbf_wear_rate {CHOSEN}", "change in a day", 8),
        time_left("Time left, with its 80% interval", f"grbf_key_time_left_seconds {CHOSEN}", 8),
        lines("Annealing", {"σ": f"grbf_key_sigma {CHOSEN}", "μ": f"grbf_key_mu {CHOSEN}"}, span=6),
        lines("Labels a second", {
            "{{label}}": f"rate(grbf_key_class_samples_total[$__rate_interval]) {CHOSEN}",
        }, span=6),
        lines("Accuracy", {"last 1,000 labels": f"grbf_key_accuracy {CHOSEN}"}, "percentunit", span=6),
        lines("Faults in the data, a second", {
            "missing values": f"rate(grbf_key_missing_values_total[$__rate_interval]) {CHOSEN}",
            "odd times": f"rate(grbf_key_odd_times_total[$__rate_interval]) {CHOSEN}",
        }, span=6),
    ])  # fmt: skip
    keys = dashboard.QueryVariable("key").datasource(SOURCE).query("label_values(grbf_key_stage, key)")
    built.with_variable(
        keys.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    marks = dashboard.AnnotationQuery().name("Alerts").datasource(SOURCE).enable(True).icon_color("red")
    return built.annotation(marks.expr(f"grbf_alert_info {CHOSEN}"))


def daemon():
    def quantile(share):
        return f"histogram_quantile({share}, sum by (le) (rate(grbf_request_latency_seconds_bucket[$__rate_interval])))"

    return board("grbf-daemon", "grbf: daemon", [
        number("Answering", 'min(up{job="grbf"})', names={"0": "no", "1": "yes"}),
        number("Can store", "min(grbf_storage_ok)", names={"0": "no", "1": "yes"}),
        number("Damaged keys", "sum(grbf_damaged_keys)"),
        number("Logins refused", "sum(grbf_logins_refused_total)"),
        lines("Samples a second", {"samples": "sum(rate(grbf_samples_total[$__rate_interval]))"}),
        lines("Refusals a second", {"{{cause}}": "sum by (cause) (rate(grbf_rejections_total[$__rate_interval]))"}),
        lines("Latency", {"median": quantile(0.5), "99th percentile": quantile(0.99)}, "s"),
        lines("Processor", {"cores": 'rate(process_cpu_seconds_total{job="grbf"}[$__rate_interval])'}),
        lines("Memory and disk", {
            "resident": 'process_resident_memory_bytes{job="grbf"}',
            "state folder": "grbf_state_bytes",
            "journal to replay": "grbf_journal_bytes",
        }, "bytes"),
        lines("Keys", {"all": "grbf_keys", "in memory": "grbf_resident_keys", "with metrics": "grbf_exported_keys"}),
    ])  # fmt: skip


def documents():
    encoder = JSONEncoder(sort_keys=True, indent=1)
    boards = {f"{make.__name__}.json": json.loads(encoder.encode(make().build())) for make in (fleet, key, daemon)}
    # These belong to the Prometheus data source, and the SDK has no builder for them.
    boards["key.json"]["annotations"]["list"][0] |= ANNOTATION_TEXTS
    return {name: encoder.encode(board) + "\n" for name, board in boards.items()}


if __name__ == "__main__":
    for name, text in documents().items():
        (Path(__file__).parent / "dashboards" / name).write_text(text)
