// Grafana's flame graph panel, alone on a page.

import { createDataFrame, createTheme, FieldType } from "@grafana/data";
import { FlameGraph } from "@grafana/flamegraph";
import { createElement } from "react";
import { createRoot } from "react-dom/client";

window.draw = (rows) => {
  const field = (name, type, config) => ({
    name,
    type,
    config,
    values: rows.map((row) => row[name]),
  });
  const data = createDataFrame({
    fields: [
      field("level", FieldType.number, {}),
      field("value", FieldType.number, { unit: "ns" }),
      field("self", FieldType.number, { unit: "ns" }),
      field("label", FieldType.string, {}),
    ],
  });
  const theme = createTheme({ colors: { mode: "light" } });
  const panel = createElement(FlameGraph, { data, getTheme: () => theme, disableCollapsing: true });
  createRoot(document.querySelector("main")).render(panel);
};
