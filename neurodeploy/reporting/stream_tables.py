"""What a stream says when it ends."""

from neurodeploy.reporting.tables import Table, counted, facts
from neurodeploy.streaming.pacing import BEHIND_S, Summary


def streamed(title: str, summary: Summary) -> Table:
    p50, p99, late = summary.latency_p50_ms, summary.latency_p99_ms, summary.late_events
    shown = {
        "events": f"{summary.events:,} ({late:,} late), {summary.events_per_s:,.0f} a second",
        "steps": f"{summary.steps:,}",
        "real-time factor": f"{summary.real_time_factor:.3g}",
        "step latency": p50 and f"p50 {p50:.3g} ms, p99 {p99:.3g} ms",
        "fell behind": f"by {summary.behind_s:.1f} s" if summary.behind_s > BEHIND_S else None,
        "saturations": counted(summary.saturations),
        "wraps": counted(summary.wraps) if summary.wraps else None,
    }
    if losses := summary.losses:
        dropped = {
            "bad packets": losses.bad_packets,
            "bad events": losses.bad_events,
            "events with a wild time": losses.wild_events,
            "events of a pixel's burst": losses.burst_events,
            "packets at a full socket": losses.lost_packets,
        }
        shown["dropped"] = counted({kind: count for kind, count in dropped.items() if count})
        shown["clock restarts"] = f"{losses.restarts:,}"
        shown["spoiled steps"] = f"{losses.spoiled_steps:,}"
    return facts(title, shown)


def about_udp(summary: Summary) -> str:
    counts = summary.losses is not None and summary.losses.lost_packets is not None
    unseen = "on the way" if counts else "on the way, or at this system's socket,"
    return f"UDP packets have no sequence number, so any that were lost {unseen} cannot be seen."
