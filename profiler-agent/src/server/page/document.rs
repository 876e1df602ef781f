//! The page as one HTML document, made from the sources in `ui`.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};

macro_rules! sources {
    ($($path:literal),* $(,)?) => {
        [$(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/ui/src/", $path))),*]
    };
}

const STYLES: &[&str] = &sources!["style/theme.css", "style/controls.css", "style/layout.css"];

/// Each after those whose constants and classes it uses as it loads.
const MODULES: &[&str] = &sources![
    "dom.js",
    "text.js",
    "units.js",
    "times.js",
    "view.js",
    "data/profile.js",
    "data/paths.js",
    "data/flat.js",
    "data/measure.js",
    "data/agent.js",
    "data/file.js",
    "data/token.js",
    "data/load.js",
    "tooltip.js",
    "popover.js",
    "describe.js",
    "flame/layout.js",
    "flame/colours.js",
    "flame/paint.js",
    "flame/graph.js",
    "choose/filters.js",
    "choose/range.js",
    "choose/legend.js",
    "choose/chart.js",
    "choose/timeline.js",
    "choose/panel.js",
    "table.js",
    "graphs.js",
    "toolbar.js",
    "header.js",
    "states.js",
    "keys.js",
    "results.js",
    "main.js",
];

pub struct Document {
    pub html: String,
    /// The content security policy, which the document also states itself.
    pub policy: String,
}

impl Document {
    /// The page that asks its server for data.
    pub fn served() -> Self {
        Self::new("'self'", "")
    }

    /// The page that holds its data, and can ask nobody.
    pub fn holding(packed: &[u8]) -> Self {
        let data = BASE64_STANDARD.encode(packed);
        let element = format!(r#"<script id="data" type="text/plain">{data}</script>"#);
        Self::new("'none'", &element)
    }

    fn new(may_ask: &str, data: &str) -> Self {
        let (style, script) = (STYLES.concat(), script());
        let hash = |text: &str| BASE64_STANDARD.encode(digest(&SHA256, text.as_bytes()));
        let policy = format!(
            "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; \
             connect-src {may_ask}; base-uri 'none'; form-action 'none'; \
             require-trusted-types-for 'script'; trusted-types 'none'",
            hash(&script),
            hash(&style),
        );
        let icon = BASE64_STANDARD.encode(sources!["style/icon.svg"][0]);
        let html = format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>profiler</title>
<link rel="icon" href="data:image/svg+xml;base64,{icon}">
<style>{style}</style>
<noscript>This page needs JavaScript.</noscript>
{data}
<script type="module">{script}</script>
</html>
"#
        );
        Self { html, policy }
    }
}

/// All modules as one, since a page on `file://` cannot import. So no two of them may declare the
/// same name, and an import may not rename.
fn script() -> String {
    let mut script = String::new();
    let mut in_import = false;
    for line in MODULES.iter().flat_map(|module| module.lines()) {
        if in_import || line.starts_with("import ") {
            in_import = !line.ends_with(';');
        } else {
            script.extend([line, "\n"]);
        }
    }
    script
}
