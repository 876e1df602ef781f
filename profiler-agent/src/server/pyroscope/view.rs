//! Our profile types, under the names and reserved labels that Pyroscope gives its own.

use profiler_store::{Labels, ProfileType, Weight, label};
use tonic::Status;

use crate::answer::{Context, invalid};
use crate::export::type_name;

pub const NAME_LABEL: &str = "__name__";
/// A copy of `service_name`.
pub const SERVICE_LABEL: &str = "__service_name__";
const ID_LABEL: &str = "__profile_type__";
/// A label for each part of an ID.
const PART_LABELS: [&str; 5] = [
    NAME_LABEL,
    "__type__",
    "__unit__",
    "__period_type__",
    "__period_unit__",
];

/// One of the two values of a stored type, as one of Pyroscope's types.
#[derive(Clone, PartialEq)]
pub struct View {
    pub stored: ProfileType,
    /// The name, the sample type and its unit, and the period's type and its unit.
    pub parts: [String; 5],
    /// Whether its values are numbers of samples.
    pub counts: bool,
}

impl View {
    pub fn all(context: &Context) -> Result<Vec<Self>, Status> {
        Ok(context.profile_types()?.iter().flat_map(Self::of).collect())
    }

    fn of(stored: &ProfileType) -> Vec<Self> {
        let (name, unit) = (&*type_name(stored), stored.unit());
        let view = |parts: [&str; 5], counts| Self {
            stored: stored.clone(),
            parts: parts.map(Into::into),
            counts,
        };
        // Grafana shows cores only for this very ID. The others are named as an export would be.
        match *stored == ProfileType::CPU {
            true => vec![
                view(["process_cpu", name, unit, name, unit], false),
                view(["process_cpu", "samples", "count", name, unit], true),
            ],
            false => vec![view([name, name, unit, "", ""], false)],
        }
    }

    /// `None` for a type that is not held, which is no error. A sixth part means nothing.
    pub fn find(id: &str, context: &Context) -> Result<Option<Self>, Status> {
        let parts: Vec<&str> = id.split(':').collect();
        if !matches!(parts.len(), 5 | 6) {
            let problem = "it must be name:sample_type:sample_unit:period_type:period_unit";
            return Err(invalid("profile_typeID", problem));
        }
        let mut views = Self::all(context)?.into_iter();
        Ok(views.find(|view| view.parts == parts[..5]))
    }

    pub fn id(&self) -> String {
        self.parts.join(":")
    }

    pub fn value(&self, weight: Weight) -> i64 {
        let value = if self.counts {
            weight.count
        } else {
            weight.nanos
        };
        value.try_into().unwrap_or(i64::MAX)
    }

    /// The labels that all of its series have.
    pub fn labels(&self) -> Labels {
        let parts = PART_LABELS.into_iter().zip(self.parts.clone());
        let all = parts.chain([(ID_LABEL, self.id())]);
        all.filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    /// `stored` and the reserved labels, cut down to `names` if they are given.
    pub fn series_labels(&self, stored: &Labels, names: Option<&[String]>) -> Labels {
        let mut labels = stored.clone();
        labels.append(&mut self.labels());
        let service = stored.get(label::SERVICE_NAME);
        labels.extend(service.map(|service| (SERVICE_LABEL.into(), service.clone())));
        labels.retain(|name, _| names.is_none_or(|names| names.iter().any(|n| **n == **name)));
        labels
    }
}

/// The stored label that holds the value of `name`.
pub fn stored_label(name: &str) -> &str {
    match name {
        SERVICE_LABEL => label::SERVICE_NAME,
        other => other,
    }
}
