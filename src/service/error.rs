use crate::{
    model::{FaultType, Faults, GroupName, HostName, Role, ZoneName},
    store::StoreError,
};

pub type Result<T> = std::result::Result<T, Error>;

/// Why a request was refused. A variant's name is the stable `code` of the API's problem, unless it states another.
#[derive(Debug, thiserror::Error, strum::IntoStaticStr, strum::VariantNames)]
pub enum Error {
    #[error("send a valid token as `Authorization: Bearer TOKEN`")]
    Unauthorized,
    /// A webhook's signature is wrong.
    #[error("{0}")]
    #[strum(serialize = "Unauthorized")]
    BadSignature(&'static str),
    /// A JWT of the identity provider cannot be trusted.
    #[error("{0}")]
    #[strum(serialize = "Unauthorized")]
    BadJwt(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("there is no node group `{0}`")]
    NodeGroupNotFound(GroupName),
    #[error("there is no VM `{0}`")]
    VmNotFound(String),
    #[error("there is no zone `{0}`")]
    ZoneNotFound(ZoneName),
    #[error("zone {zone} has no host `{host}`; `GET /zones` lists its hosts")]
    HostNotFound { zone: ZoneName, host: HostName },
    #[error("nodeherd fetches no image `{0}`; `GET /images` lists those that it does")]
    ImageNotFound(String),
    #[error("there is no token `{0}`")]
    TokenNotFound(String),
    #[error("there is no such route; see /docs")]
    RouteNotFound,
    #[error("this route takes {0}")]
    MethodNotAllowed(String),
    #[error("node group `{0}` exists already")]
    NodeGroupExists(GroupName),
    #[error("token `{0}` exists already")]
    TokenExists(String),
    #[error("the size would be {size}, above the group's maxSize of {max}")]
    SizeTooLarge { size: i128, max: u32 },
    #[error("the size would be {size}, below the group's minSize of {min}, counting an active schedule")]
    MinSizeReached { size: i128, min: u32 },
    #[error(
        "the size would be {size}, but {nodes} VMs have joined; use delete-nodes or set the size instead"
    )]
    WouldDeleteNodes { size: i128, nodes: u32 },
    #[error("`{node}` belongs to node group `{owner}`")]
    NodeNotInGroup { node: String, owner: GroupName },
    #[error(
        "Node `{0}` is in the cluster, but nodeherd has no record of it; adopt it, or drain and delete it with kubectl"
    )]
    VmNotOwned(String),
    #[error("{0}")]
    LimitExceeded(String),
    #[error("{0}")]
    WrongPhase(String),
    #[error("{0}")]
    Stale(String),
    #[error("the body is larger than {0} bytes")]
    TooLarge(usize),
    #[error("{0}")]
    Malformed(String),
    #[error("`{id}` is not a provider ID of ours: {why}")]
    BadProviderId { id: String, why: String },
    #[error("{0}")]
    Invalid(Faults),
    #[error("the cluster cannot be read: {0}")]
    ClusterUnavailable(String),
    #[error("{0}")]
    DatabaseUnavailable(String),
    /// This process does not lead.
    #[error("{0}")]
    Standby(String),
    #[error("{0}")]
    TooManyRequests(String),
    #[error("{0}")]
    Internal(String),
}

/// What kind of refusal an error is. HTTP and gRPC each derive their status from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorClass {
    Malformed,
    Unauthenticated,
    Forbidden,
    NotFound,
    Unsupported,
    Conflict,
    Stale,
    TooLarge,
    Invalid,
    Throttled,
    Unavailable,
    Internal,
}

impl Error {
    pub(crate) fn class(&self) -> ErrorClass {
        use Error::*;
        match self {
            Malformed(_) | BadProviderId { .. } => ErrorClass::Malformed,
            Unauthorized | BadSignature(_) | BadJwt(_) => ErrorClass::Unauthenticated,
            Forbidden(_) => ErrorClass::Forbidden,
            NodeGroupNotFound(_)
            | VmNotFound(_)
            | ZoneNotFound(_)
            | HostNotFound { .. }
            | ImageNotFound(_)
            | TokenNotFound(_)
            | RouteNotFound => ErrorClass::NotFound,
            MethodNotAllowed(_) => ErrorClass::Unsupported,
            NodeGroupExists(_)
            | TokenExists(_)
            | SizeTooLarge { .. }
            | MinSizeReached { .. }
            | WouldDeleteNodes { .. }
            | NodeNotInGroup { .. }
            | VmNotOwned(_)
            | LimitExceeded(_)
            | WrongPhase(_) => ErrorClass::Conflict,
            Stale(_) => ErrorClass::Stale,
            TooLarge(_) => ErrorClass::TooLarge,
            Invalid(_) => ErrorClass::Invalid,
            TooManyRequests(_) => ErrorClass::Throttled,
            ClusterUnavailable(_) | DatabaseUnavailable(_) | Standby(_) => ErrorClass::Unavailable,
            Internal(_) => ErrorClass::Internal,
        }
    }

    pub fn code(&self) -> &'static str {
        self.into()
    }

    pub fn needs(role: Role, what: &str) -> Self {
        Self::Forbidden(format!("{what} needs a token with the role {role}"))
    }

    pub fn invalid(field: &str, detail: impl Into<String>) -> Self {
        Self::Invalid(Faults::one(field, FaultType::Invalid, detail))
    }
}

impl From<Faults> for Error {
    fn from(faults: Faults) -> Self {
        Self::Invalid(faults)
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) | StoreError::ConnectionLost(_) | StoreError::Damaged(_) => {
                Self::DatabaseUnavailable(error.to_string())
            }
            _ => Self::Internal(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Internal(error.to_string())
    }
}
