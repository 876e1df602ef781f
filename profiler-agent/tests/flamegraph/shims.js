// What the panel's imports need outside Grafana's own build.

// The assistant's button works only inside Grafana.
export const OpenAssistantButton = () => null;

// Unlike Grafana's bundler, esbuild would take this whole CommonJS module for its default export.
export { Scrollbars as default } from "./node_modules/react-custom-scrollbars-2/lib/index.js";
