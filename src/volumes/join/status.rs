//! The five statuses.

use schemars::JsonSchema;
use serde::Serialize;

/// The first that fits applies.
///
/// - `missing`: a job needs it or it has a user, and it doesn't exist.
/// - `in-use`: it has a user, or Nomad still holds a CSI claim on it.
/// - `idle`: it exists and a job wants it.
/// - `unused`: it exists and no job wants it. That doesn't say that its data is disposable.
/// - `unknown`: this token cannot tell, or a dynamic host volume without a user is not ready.
// A comment on a variant would turn the schema's `enum` into a `oneOf`, which generators misread.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    Missing,
    InUse,
    Idle,
    Unused,
    #[default]
    Unknown,
}

impl Status {
    pub const ALL: [Self; 5] = [
        Self::Missing,
        Self::InUse,
        Self::Idle,
        Self::Unused,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        self.into()
    }
}
