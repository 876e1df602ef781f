//! Where one build of V8 has its fields.
//!
//! Node.js exports most of that as `v8dbg_*` constants, which `tools/gen-postmortem-metadata.py`
//! makes. The rest is by version, from the `.tq` files and headers in `src/objects`.

use profiler_common::runtime::v8::Layout;

use crate::elf::Elf;
use crate::runtime::{Refusal, Values};

const MAJOR: &str = "_ZN2v88internal7Version6major_E";
const MINOR: &str = "_ZN2v88internal7Version6minor_E";

/// Each release of Node.js with its V8.
const RELEASES: [(u8, [u64; 2]); 4] = [(20, [11, 3]), (22, [12, 4]), (24, [13, 6]), (26, [14, 6])];

/// Each constant by all the names that it has had, after `v8dbg_`.
type Constant = &'static [&'static str];
const TAGGED_SIZE: Constant = &["TaggedSize"];
const FUNCTION_SHARED: Constant = &["class_JSFunction__shared__SharedFunctionInfo"];
const SHARED_SCOPE: Constant = &[
    "class_SharedFunctionInfo__name_or_scope_info__Object",
    "class_SharedFunctionInfo__name_or_scope_info__Tagged_Object_",
    "class_SharedFunctionInfo__name_or_scope_info__Tagged_NameOrScopeInfoT_",
];
const SCOPE_LOCALS: Constant = &["scopeinfo_idx_first_vars"];
const REGEXP_FRAME: Constant = &["frametype_IrregexpFrame"];
const WASM_FRAME: Constant = &["frametype_WasmFrame"];
const BYTECODE_DATA: Constant = &["class_BytecodeArray__data__uintptr_t"];
const STREAM_HEADER: Constant = &["class_InstructionStream__instruction_start__uintptr_t"];
const BASELINE_KIND: Constant = &["CodeKindBaseline"];
const LITERALS: Constant = &["DeoptimizationDataLiteralArrayIndex"];
const INLININGS: Constant = &["DeoptimizationDataInliningPositionsIndex"];
const SHARED_TYPE: Constant = &["type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE"];
const SCOPE_TYPE: Constant = &["type_ScopeInfo__SCOPE_INFO_TYPE"];
const SCRIPT_TYPE: Constant = &["type_Script__SCRIPT_TYPE"];
const CODE_TYPE: Constant = &["type_Code__CODE_TYPE"];
const BYTECODE_TYPE: Constant = &["type_BytecodeArray__BYTECODE_ARRAY_TYPE"];
const BYTES_TYPE: Constant = &["type_ByteArray__BYTE_ARRAY_TYPE"];
const TRUSTED_BYTES_TYPE: Constant = &["type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE"];

const ALL: &[Constant] = &[
    TAGGED_SIZE,
    FUNCTION_SHARED,
    SHARED_SCOPE,
    SCOPE_LOCALS,
    REGEXP_FRAME,
    WASM_FRAME,
    BYTECODE_DATA,
    STREAM_HEADER,
    BASELINE_KIND,
    LITERALS,
    INLININGS,
    SHARED_TYPE,
    SCOPE_TYPE,
    SCRIPT_TYPE,
    CODE_TYPE,
    BYTECODE_TYPE,
    BYTES_TYPE,
    TRUSTED_BYTES_TYPE,
];

/// `None` for a file without V8.
pub fn constants(elf: &Elf) -> Option<Values> {
    let read = |symbol: &str| {
        let bytes = elf.bytes_from(elf.exported(symbol)?.start);
        // A constant that is zero may take no room in the file.
        let bytes = bytes.and_then(|bytes| bytes.first_chunk().copied());
        Some(bytes.map_or(0, u32::from_le_bytes).into())
    };
    elf.exported("v8dbg_SmiTag")?;
    let version = [MAJOR, MINOR].map(|name| Some((name.into(), read(name)?)));
    let constants = ALL.iter().map(|names| {
        let value = names.iter().find_map(|name| read(&format!("v8dbg_{name}")));
        Some((names[0].into(), value?))
    });
    Some(constants.chain(version).flatten().collect())
}

/// What the kernel needs, and what only naming does. Offsets are from tagged pointers.
pub struct Build {
    /// Of Node.js.
    pub release: u8,
    pub layout: Layout,
    pub bytecode_positions: u16,
    pub bytecode_data: u16,
    /// The size of an `InstructionStream` before its instructions.
    pub stream_header: u16,
    /// The data for deoptimizing or, in baseline code, the bytecode. The next field is the table of
    /// source positions or, in baseline code, of bytecodes.
    pub code_data: u16,
    pub code_flags: u16,
    pub code_size: u16,
    pub baseline_kind: u16,
    /// Indexes in the data for deoptimizing.
    pub literals: u16,
    pub inlinings: u16,
    pub shared_type: u16,
    pub scope_type: u16,
    pub script_type: u16,
    pub code_type: u16,
    pub bytecode_type: u16,
    pub bytes_types: [u16; 2],
}

impl Build {
    pub fn of(values: &Values) -> Result<Self, Refusal> {
        let version = [MAJOR, MINOR].map(|name| values.get(name).copied().unwrap_or(0));
        let known = RELEASES.iter().find(|(_, own)| *own == version);
        let what = match known.map(|&(release, _)| (release, Self::of_release(release, values))) {
            Some((_, Some(build))) => return Ok(build),
            Some((release, None)) => format!("{release} with compressed pointers, or as a fork,"),
            None => format!("with V8 {}.{}", version[0], version[1]),
        };
        Err(Refusal::Unsupported(format!(
            "{what} is not supported: 20, 22, 24 and 26 are"
        )))
    }

    fn of_release(release: u8, values: &Values) -> Option<Self> {
        let value = |names: Constant| {
            let value = values.get(names[0]).filter(|&&value| value < 4096);
            value.map(|&value| value as u16)
        };
        let offset = |names| value(names)?.checked_sub(1);
        let by_release = |offsets: [u16; 3]| offsets[usize::from(release.min(24) - 20) / 2] - 1;
        // A build without WebAssembly has no such frames, and no frame has this type.
        let marker = |names| 2 * value(names).unwrap_or(4096);
        value(TAGGED_SIZE).filter(|&bytes| bytes == 8)?;
        Some(Self {
            release,
            layout: Layout {
                function_shared: offset(FUNCTION_SHARED)?,
                shared_scope: offset(SHARED_SCOPE)?,
                scope_locals: 8 * value(SCOPE_LOCALS)? + 7,
                regexp_marker: marker(REGEXP_FRAME),
                wasm_marker: marker(WASM_FRAME),
                ..Layout::default()
            },
            bytecode_positions: by_release([32, 24, 24]),
            bytecode_data: offset(BYTECODE_DATA)?,
            stream_header: value(STREAM_HEADER).filter(|bytes| [16, 32].contains(bytes))?,
            code_data: by_release([16, 8, 8]),
            code_flags: by_release([48, 48, 52]),
            code_size: by_release([56, 52, 56]),
            baseline_kind: value(BASELINE_KIND)?,
            literals: value(LITERALS)?,
            inlinings: value(INLININGS).filter(|&index| index > 0)?,
            shared_type: value(SHARED_TYPE)?,
            scope_type: value(SCOPE_TYPE)?,
            script_type: value(SCRIPT_TYPE)?,
            code_type: value(CODE_TYPE)?,
            bytecode_type: value(BYTECODE_TYPE)?,
            bytes_types: [
                value(BYTES_TYPE)?,
                value(TRUSTED_BYTES_TYPE).or(value(BYTES_TYPE))?,
            ],
        })
    }
}
