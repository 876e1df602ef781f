//! Whose code a frame is.

use serde::Serialize;

use crate::{Call, Space};

/// Folders that hold other people's code, as parts of the path of a module or a source file.
const LIBRARY_FOLDERS: [&str; 11] = [
    "/site-packages/",
    "/dist-packages/",
    "/node_modules/",
    "/.cargo/registry/",
    "/rustc/",
    "/pkg/mod/",
    "/usr/local/go/src/",
    "/usr/lib/go",
    "/usr/include/",
    // Clang reaches the standard library's headers by way of `/usr/bin/..`.
    "/include/c++/",
    "/lib/python3",
];
/// How the interpreters name the files that they have built in.
const BUILT_IN_FILES: [&str; 2] = ["<frozen ", "node:"];
const JAVA_LIBRARIES: [&str; 12] = [
    "java.",
    "javax.",
    "jakarta.",
    "jdk.",
    "sun.",
    "com.sun.",
    "kotlin.",
    "scala.",
    "io.netty.",
    "com.fasterxml.",
    "org.apache.",
    "org.springframework.",
];
const RUNTIME_MODULES: [&str; 5] = ["python3", "libpython", "libjvm.so", "libnode", "[anon"];
const GO_RUNTIME: [&str; 3] = ["runtime.", "runtime/internal/", "internal/runtime/"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CodeKind {
    Own,
    Library,
    /// An interpreter, a virtual machine or Go's runtime.
    Runtime,
    Kernel,
}

impl CodeKind {
    /// `file` is the function's source file, if that is known.
    pub fn of(call: &Call, file: Option<&str>) -> Self {
        let starts = |text: &str, starts: &[&str]| starts.iter().any(|s| text.starts_with(s));
        let is_installed = |path: &str| LIBRARY_FOLDERS.iter().any(|part| path.contains(part));
        let (module, file) = (call.module.name(), file.unwrap_or_default());
        if call.space == Space::Kernel {
            Self::Kernel
        } else if starts(module, &RUNTIME_MODULES)
            || matches!(module, "node" | "nodejs" | "python" | "java")
            || starts(&call.name, &GO_RUNTIME)
            || module == "[javascript]" && call.name.starts_with("Builtins_")
        {
            Self::Runtime
        } else if call.module.is_system()
            || is_installed(&call.module.path)
            || is_installed(file)
            || starts(file, &BUILT_IN_FILES)
            || matches!(module, "[java]" | "[jit]") && starts(&call.name, &JAVA_LIBRARIES)
        {
            Self::Library
        } else {
            Self::Own
        }
    }
}
