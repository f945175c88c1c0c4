import type { Board } from "./dashboard.js";
import { bars, chart, stat } from "./panels.js";
import { gauge, hourly, inRange, share, sum, topTen } from "./promql.js";

/** Keeps teams that have lost nothing out of a legend. */
const refusedThisMonth = gauge("recent_refused_actions", { window: "month" });

export const blocks: Board = {
  name: "blocks",
  title: "blocks and lost work",
  description: "Actions that did not run: blocked by the classifier, or refused because nobody could check them.",
  from: "now-7d",
  page: "/sessions?state=unchecked",
  rows: [
    {
      height: 4,
      panels: [
        stat({
          title: "Actions refused, last $window",
          description: "Actions that did not run because nobody could check them. The job may still have exited 0.",
          unit: "count",
          query: sum(gauge("recent_refused_actions")),
          colors: ["green", [1, "red"]],
        }),
        stat({
          title: "Blocks, last $window",
          description: "Actions that the classifier judged unsafe.",
          unit: "count",
          query: sum(gauge("recent_blocks")),
        }),
        stat({
          title: "Thresholds tripped by jobs, in range",
          description:
            "Times in the time range that a headless session reached 3 blocks in a row or 20 in all. It skips the action and exits 0.",
          unit: "count",
          query: sum(inRange("thresholds_tripped_total", { headless: "true" })),
          colors: ["green", [1, "red"]],
        }),
        stat({
          title: "Sessions one block from a threshold",
          description: "Among the sessions active in the last hour.",
          unit: "count",
          query: sum(gauge("sessions_near_threshold")),
          colors: ["green", [1, "orange"]],
        }),
      ],
    },
    {
      height: 8,
      panels: [
        bars({
          title: "Refused by team, last $window",
          description: "The ten teams that lost most actions for want of a check.",
          unit: "count",
          query: topTen(gauge("recent_refused_actions"), "team"),
          by: "team",
          color: "red",
          empty: "None",
        }),
        bars({
          title: "Blocks by team, last $window",
          description: "The ten teams with the most blocks.",
          unit: "count",
          query: topTen(gauge("recent_blocks"), "team"),
          by: "team",
          empty: "None",
        }),
        bars({
          title: "Blocks by category, in range",
          description: "The ten commonest reasons in the time range, as far back as Prometheus has scraped.",
          unit: "count",
          query: topTen(inRange("blocks_total"), "category"),
          by: "category",
          empty: "None",
        }),
      ],
    },
    {
      height: 8,
      panels: [
        chart({
          title: "Refused actions an hour, by team",
          description: "Actions refused unchecked in the hour before each point.",
          unit: "count",
          query: `${sum(hourly("refused_actions_total"), "team")} and on (team) ${refusedThisMonth} > 0`,
          empty: "None",
          by: "team",
          stacked: true,
        }),
        chart({
          title: "Thresholds tripped an hour",
          description: "In jobs and terminals: streak is 3 blocks in a row, and total is 20 in all.",
          unit: "count",
          query: sum(hourly("thresholds_tripped_total"), "threshold"),
          by: "threshold",
          stacked: true,
        }),
      ],
    },
    {
      height: 8,
      panels: [
        chart({
          title: "Blocks an hour, by category",
          description: "Blocks in the hour before each point.",
          unit: "count",
          query: sum(hourly("blocks_total"), "category"),
          by: "category",
          stacked: true,
        }),
        chart({
          title: "Share of checks that block",
          description:
            "In the hour before each point. The server also checks edits and read-only commands, so its share is lower.",
          unit: "ratio",
          query: share(
            hourly("checks_total", { verdict: "block" }),
            hourly("checks_total", { verdict: "allow|block" }),
            "judge",
          ),
          by: "judge",
          states: ["server", "billed"],
        }),
      ],
    },
  ],
};
