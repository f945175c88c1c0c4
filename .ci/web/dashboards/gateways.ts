import type { Board } from "./dashboard.js";
import { chart, stat, table } from "./panels.js";
import { gauge, hourly, share, sum } from "./promql.js";

const today = (state: string) => gauge("gateway_sessions", { window: "day", state });
const checked = gauge("gateway_sessions", { window: "day" });

export const gateways: Board = {
  name: "gateways",
  title: "server or fallback, by gateway",
  description: "Which gateways pass the server's free check, and whether a fix worked.",
  from: "now-7d",
  page: "/readiness",
  rows: [
    {
      height: 4,
      panels: [
        stat({
          title: "On the server's check, last day",
          description: "The share of the sessions that needed a check.",
          unit: "share",
          query: share(today("server"), checked),
          colors: ["red", [0.8, "orange"], [0.99, "green"]],
          empty: "No checks",
        }),
        stat({
          title: "Billed sessions, last day",
          description: "Sessions that fell back to the client's own classifier, which costs tokens.",
          unit: "count",
          query: sum(gauge("sessions", { window: "day", state: "billed" })),
          colors: ["green", [1, "orange"]],
        }),
        stat({
          title: "Unchecked sessions, last day",
          description: "Sessions that nobody checks: a terminal asks each time, and a headless run refuses the action.",
          unit: "count",
          query: sum(gauge("sessions", { window: "day", state: "unchecked" })),
          colors: ["green", [1, "red"]],
        }),
        stat({
          title: "Broken gateways",
          description: "Gateways whose latest evidence is an unchecked session.",
          unit: "count",
          query: sum(gauge("readiness_gateways", { status: "broken" })),
          colors: ["green", [1, "red"]],
        }),
      ],
    },
    {
      height: 9,
      panels: [
        chart({
          title: "Did the fix work? Sessions on the server's check",
          description:
            "Each gateway's share of the sessions that needed a check in the 24 hours before each point. A fix shows in full after a day.",
          unit: "share",
          query: share(today("server"), checked, "gateway"),
          by: "gateway",
        }),
        chart({
          title: "Did the fix work? Checks on the server, by the hour",
          description:
            "Each gateway's share of the checks in the hour before each point, so a fix shows within the hour. The server checks more kinds of action than the client, so compare this only with itself.",
          unit: "share",
          query: share(hourly("gateway_checks_total", { judge: "server" }), hourly("gateway_checks_total"), "gateway"),
          by: "gateway",
        }),
      ],
    },
    {
      height: 9,
      panels: [
        table({
          title: "Sessions by gateway and state, last $window",
          description: "The sample behind each share: sessions that needed a check, by their latest state.",
          unit: "count",
          query: `${sum(gauge("gateway_sessions"), "gateway, state")} > 0`,
          columns: { gateway: "Gateway", state: "State", Value: "Sessions" },
          empty: "None",
        }),
        table({
          title: "Why sessions fell back, last $window",
          description:
            "Only the cause gateway is a gateway's fault; opted_out and old_client are fixed on the machine.",
          unit: "count",
          query: `${sum(gauge("sessions", { state: "billed|unchecked" }), "team, state, cause")} > 0`,
          columns: { team: "Team", state: "State", cause: "Cause", Value: "Sessions" },
          empty: "None",
        }),
      ],
    },
    {
      height: 8,
      panels: [
        chart({
          title: "Daily cost by gateway",
          description: "Classifier cost in the 24 hours before each point. It falls after a fix.",
          unit: "dollars",
          query: sum(gauge("gateway_spend_usd", { window: "day" }), "gateway"),
          by: "gateway",
        }),
        chart({
          title: "Unchecked actions an hour, by gateway",
          description: "Actions that nobody checked in the hour before each point.",
          unit: "count",
          query: sum(hourly("gateway_checks_total", { judge: "unchecked" }), "gateway"),
          by: "gateway",
          stacked: true,
        }),
      ],
    },
  ],
};
