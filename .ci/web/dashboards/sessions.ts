import type { Board } from "./dashboard.js";
import { bars, stat, table } from "./panels.js";
import { gauge, sum } from "./promql.js";

const cost = gauge("top_session_classifier_usd");
const overhead = gauge("top_session_overhead_ratio");
const fanout = gauge("top_session_subagents");
const bands = ["0", "1-2", "3-9", "10-49", "50+"];

const ranking = (
  title: string,
  description: string,
  unit: "dollars" | "ratio" | "count",
  query: string,
  heading: string,
) =>
  table({
    title: `${title}, last $window`,
    description: `${description} The team filter narrows the fleet's top ten; the collector ranks each team in full.`,
    unit,
    query,
    columns: { session_id: "Session", team: "Team", project: "Project", state: "State", Value: heading },
    empty: "None in the fleet's top ten",
  });

export const sessions: Board = {
  name: "sessions",
  title: "session rankings",
  description: "The sessions whose checks cost most, and those that fan out.",
  from: "now-7d",
  page: "/sessions",
  rows: [
    {
      height: 4,
      panels: [
        stat({
          title: "Dearest session, last $window",
          description: "The highest classifier cost in the ranking below.",
          unit: "dollars",
          query: `max(${cost})`,
          empty: "None",
        }),
        stat({
          title: "Highest overhead, last $window",
          description: "The highest classifier cost over model cost in the ranking below.",
          unit: "ratio",
          query: `max(${overhead})`,
          empty: "None",
        }),
        stat({
          title: "Most subagents, last $window",
          description: "The widest fan-out in the ranking below.",
          unit: "count",
          query: `max(${fanout})`,
          empty: "None",
        }),
        stat({
          title: "Sessions with 10+ subagents, last $window",
          description:
            "Sessions last active in the window. A subagent is checked at its spawn, on each action and on its report.",
          unit: "count",
          query: sum(gauge("fanout_sessions", { subagents: "10-49|50[+]" })),
        }),
      ],
    },
    {
      height: 12,
      panels: [
        ranking(
          "Billed cost",
          "The whole classifier cost of sessions active in the window.",
          "dollars",
          cost,
          "Classifier cost",
        ),
      ],
    },
    {
      height: 12,
      panels: [
        ranking(
          "Overhead",
          "Classifier cost over model cost: above 100%, the checks cost more than the work.",
          "ratio",
          overhead,
          "Overhead",
        ),
      ],
    },
    {
      height: 12,
      panels: [ranking("Fan-out", "Subagents that ran, at any depth.", "count", fanout, "Subagents")],
    },
    {
      height: 6,
      panels: [
        bars({
          title: "Sessions by number of subagents, last $window",
          description: "All sessions last active in the window, not only the top ten.",
          unit: "count",
          query: Object.fromEntries(
            bands.map((subagents) => [subagents, sum(gauge("fanout_sessions", { subagents }))]),
          ),
        }),
      ],
    },
  ],
};
