// Numbers, times and states as people read them.

import { el } from "./dom.js";
import { stateName } from "./task.js";

export const count = (number) => number.toLocaleString("en");

export const pretty = (value) => JSON.stringify(value, null, 2);

export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export function duration(ms) {
  if (ms < 1000) return `${ms} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** In local time, with the date unless it is today's. */
export function time(timestamp, options = {}) {
  const date = new Date(timestamp);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? {} : { month: "short", day: "numeric" };
  const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
  const shown = date.toLocaleString(undefined, { ...day, ...clock, ...options });
  return el("time", { dateTime: timestamp, title: timestamp }, shown);
}

export function badge(status) {
  const name = stateName(status.state);
  return el(`span.badge.${name}`, name);
}
