import type { Board } from "./dashboard.js";
import { bars, chart, stat, table } from "./panels.js";
import { gauge, sum, topTen } from "./promql.js";

const machines = (status: string) => gauge("readiness_machines", { status });

export const readiness: Board = {
  name: "readiness",
  title: "readiness for the cut-over",
  description: "What will stop working when the billed path ends.",
  from: "now-30d",
  page: "/readiness",
  rows: [
    {
      height: 4,
      panels: [
        stat({
          title: "Machines that will break",
          description:
            "Hosts and CI jobs whose latest session was billed. After the cut-over nobody checks their actions.",
          unit: "count",
          query: sum(machines("will_break")),
          colors: ["green", [1, "orange"]],
        }),
        stat({
          title: "Broken already",
          description: "Hosts and CI jobs whose latest session went unchecked.",
          unit: "count",
          query: sum(machines("broken")),
          colors: ["green", [1, "red"]],
        }),
        stat({
          title: "Time left",
          description: "Until the billed path ends, by the collector's `--deadline`.",
          unit: "days",
          query: "clamp_min(ceil((max(autometer_cutover_timestamp_seconds) - time()) / 86400), 0)",
          colors: ["red", [8, "orange"], [31, "text"]],
        }),
        stat({
          title: "Ready",
          description: "Hosts and CI jobs whose latest session had the server's check.",
          unit: "count",
          query: sum(machines("ready")),
        }),
        stat({
          title: "Not known",
          description:
            "Hosts and CI jobs with no evidence either way. A session that needed no check does not show readiness.",
          unit: "count",
          query: sum(machines("unknown")),
        }),
        stat({
          title: "Cost at stake",
          description: "The last 30 days' classifier cost on the machines that are still behind.",
          unit: "dollars",
          query: sum(gauge("readiness_at_stake_usd")),
        }),
      ],
    },
    {
      height: 8,
      panels: [
        bars({
          title: "Machines to fix, by team",
          description:
            "The ten teams with the most hosts and CI jobs that are broken or will break. The collector's readiness page names them.",
          unit: "count",
          query: topTen(machines("will_break|broken"), "team"),
          by: "team",
          color: "orange",
          empty: "None",
        }),
        bars({
          title: "Cost at stake, by team",
          description: "The last 30 days' classifier cost on those machines.",
          unit: "dollars",
          query: topTen(gauge("readiness_at_stake_usd"), "team"),
          by: "team",
          empty: "None",
        }),
        bars({
          title: "Sessions behind by cause, last $window",
          description:
            "For gateway, have it pass `safeguards` and `safeguard_results` through. For opted_out, unset CLAUDE_CODE_AUTO_MODE_SERVER and CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS. For old_client, upgrade Claude Code.",
          unit: "count",
          query: topTen(gauge("sessions", { state: "billed|unchecked" }), "cause"),
          by: "cause",
          color: "orange",
          empty: "None",
        }),
      ],
    },
    {
      height: 9,
      panels: [
        chart({
          title: "Machines by status",
          description:
            "Hosts and CI jobs seen in the 30 days before each point. The work is done when only ready is left.",
          unit: "count",
          query: sum(gauge("readiness_machines"), "status"),
          by: "status",
          stacked: true,
          states: ["ready", "will_break", "broken", "unknown"],
        }),
        table({
          title: "Gateways",
          description:
            "A gateway is as ready as the least ready machine behind it, so will_break may be a client's doing. The count is above 1 only for other.",
          unit: "count",
          query: `${gauge("readiness_gateways")} > 0`,
          columns: { gateway: "Gateway", status: "Status", Value: "Count" },
          plain: true,
          empty: "None",
        }),
      ],
    },
  ],
};
