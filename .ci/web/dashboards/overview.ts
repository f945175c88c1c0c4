import type { Board } from "./dashboard.js";
import { bars, chart, stat } from "./panels.js";
import { gauge, hourly, share, sum, topTen } from "./promql.js";

const spend = gauge("classifier_spend_usd");

const headline = (window: string, span: string) =>
  stat({
    title: `Checks cost, last ${span}`,
    description:
      "Classifier cost, measured and estimated, as in the spend API. Plans that are not charged are left out.",
    unit: "dollars",
    query: sum(gauge("classifier_spend_usd", { window })),
  });

export const overview: Board = {
  name: "overview",
  title: "fleet overview",
  description: "What auto mode's checks cost, and who and what causes it.",
  from: "now-7d",
  page: "/",
  rows: [
    {
      height: 4,
      panels: [
        headline("day", "24 hours"),
        headline("week", "7 days"),
        headline("month", "30 days"),
        stat({
          title: "Actions refused, last $window",
          description: "Actions that did not run because nobody could check them. They cost work, not tokens.",
          unit: "count",
          query: sum(gauge("recent_refused_actions")),
          colors: ["green", [1, "red"]],
        }),
      ],
    },
    {
      height: 8,
      panels: [
        bars({
          title: "Cost by team, last $window",
          description: "The ten teams whose checks cost most.",
          unit: "dollars",
          query: topTen(spend, "team"),
          by: "team",
          empty: "None",
        }),
        bars({
          title: "Cost by cause, last $window",
          description:
            "Why the checks were billed: a gateway dropped the server's check, the client opted out, or it is too old. Under none, the evidence does not say.",
          unit: "dollars",
          query: topTen(gauge("cause_spend_usd"), "cause"),
          by: "cause",
          empty: "None",
        }),
        bars({
          title: "Cost by gateway, last $window",
          description: "The ten gateways behind which checks cost most. The cause may still be the client.",
          unit: "dollars",
          query: topTen(gauge("gateway_spend_usd"), "gateway"),
          by: "gateway",
          empty: "None",
        }),
      ],
    },
    {
      height: 4,
      panels: [
        stat({
          title: "Overhead, last $window",
          description: "Classifier cost over all other model cost.",
          unit: "ratio",
          query: share(spend, gauge("model_spend_usd")),
          empty: "No spend",
        }),
        stat({
          title: "Estimated cost, last $window",
          description:
            "The part of the classifier cost that no request record backs. `autometer setup` turns on the telemetry that measures it.",
          unit: "dollars",
          query: sum(gauge("classifier_spend_estimated_usd")),
        }),
        stat({
          title: "Cost on unknown plans, last $window",
          description: "The part of the classifier cost whose plan may not be charged for checks.",
          unit: "dollars",
          query: sum(gauge("classifier_spend_plan_unknown_usd")),
        }),
        stat({
          title: "Unpriced tokens, last $window",
          description: "Tokens on models with no price. They are in no cost, so above 0 the dollars here are too low.",
          unit: "count",
          query: sum(gauge("unpriced_tokens")),
          colors: ["green", [1, "orange"]],
        }),
      ],
    },
    {
      height: 9,
      panels: [
        chart({
          title: "Daily cost by team",
          description: "Classifier cost in the 24 hours before each point.",
          unit: "dollars",
          query: `${sum(gauge("classifier_spend_usd", { window: "day" }), "team")} > 0`,
          by: "team",
          empty: "None",
        }),
        chart({
          title: "Checks an hour, by who judged them",
          description:
            "The server's checks are free, billed ones cost tokens, and unchecked actions are refused or put to the user.",
          unit: "count",
          query: sum(hourly("checks_total"), "judge"),
          by: "judge",
          stacked: true,
          states: ["server", "billed", "unchecked"],
        }),
      ],
    },
    {
      height: 8,
      panels: [
        chart({
          title: "Hourly cost by classifier model",
          description:
            "A new series means that the classifier changed its model. For totals, read the figures at the top.",
          unit: "dollars",
          query: `${sum(hourly("classifier_cost_usd_total"), "model")} > 0`,
          by: "model",
          empty: "None",
        }),
        bars({
          title: "Overhead by team, last $window",
          description: "The ten teams with the highest classifier cost over all other model cost.",
          unit: "ratio",
          query: `sort_desc(topk(10, ${share(spend, gauge("model_spend_usd"), "team")} > 0))`,
          by: "team",
          empty: "None",
        }),
      ],
    },
  ],
};
