//! Between the store's types and the API's.

use std::sync::Arc;

use profiler_store as store;

use crate::api;

/// Longer names are cut, so that no program can crowd the others out of a response.
const MAX_NAME_BYTES: usize = 1024;

fn cut(name: &str) -> String {
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}

impl From<store::Weight> for api::Weight {
    fn from(weight: store::Weight) -> Self {
        Self {
            samples: weight.count,
            nanos: weight.nanos,
        }
    }
}

impl api::Weight {
    /// An absent weight is zero.
    pub fn to_store(weight: Option<Self>) -> store::Weight {
        let Self { samples, nanos } = weight.unwrap_or_default();
        store::Weight {
            count: samples,
            nanos,
        }
    }
}

impl From<&store::Call> for api::Frame {
    fn from(call: &store::Call) -> Self {
        let origin = match call.origin {
            store::Origin::Physical => api::Origin::Unspecified,
            store::Origin::Inlined => api::Origin::Inlined,
            store::Origin::Restored => api::Origin::Restored,
        };
        Self {
            function: cut(&call.name),
            module: cut(&call.module.path),
            kernel: call.space == store::Space::Kernel,
            origin: origin.into(),
        }
    }
}

impl From<api::Frame> for store::Call {
    fn from(frame: api::Frame) -> Self {
        Self {
            origin: match frame.origin() {
                api::Origin::Unspecified => store::Origin::Physical,
                api::Origin::Inlined => store::Origin::Inlined,
                api::Origin::Restored => store::Origin::Restored,
            },
            space: if frame.kernel {
                store::Space::Kernel
            } else {
                store::Space::User
            },
            name: frame.function.into(),
            module: Arc::new(store::Module {
                path: frame.module.into(),
                build_id: None,
            }),
        }
    }
}

impl From<&store::HotFunction> for api::Function {
    fn from(function: &store::HotFunction) -> Self {
        Self {
            frame: Some((&function.call).into()),
            self_weight: Some(function.self_weight.into()),
            total_weight: Some(function.total_weight.into()),
            own_weight: Some(function.own_weight.into()),
        }
    }
}

impl From<api::Function> for store::HotFunction {
    fn from(function: api::Function) -> Self {
        Self {
            call: function.frame.unwrap_or_default().into(),
            self_weight: api::Weight::to_store(function.self_weight),
            total_weight: api::Weight::to_store(function.total_weight),
            own_weight: api::Weight::to_store(function.own_weight),
        }
    }
}

impl From<api::HotFunctionsResponse> for store::HotFunctions {
    fn from(response: api::HotFunctionsResponse) -> Self {
        Self {
            overall: response.functions.into_iter().map(Into::into).collect(),
            own: response.own_functions.into_iter().map(Into::into).collect(),
            count: response.function_count as usize,
            total: api::Weight::to_store(response.total),
        }
    }
}
