//! Everything that can be asked for, and the [`Intent`] that each comes to.

mod node;
mod pool;
mod roll;

use std::fmt;

use poolkeeper_model::{Labels, NodePool, PoolEdit, RollRequest, Steering};

pub use self::pool::from_file;
use crate::{Intent, Result, Session, rejoin};

#[derive(Clone, Debug)]
pub enum Change {
    Create(Box<NodePool>),
    Update {
        pool: String,
        edit: PoolEdit,
        annotations: Labels,
    },
    /// The nodes in `remove` are among those that go.
    Scale {
        pool: String,
        size: u32,
        remove: Vec<String>,
        allow_even: bool,
    },
    Roll {
        pool: String,
        request: RollRequest,
    },
    Steer {
        pool: String,
        steering: Steering,
    },
    /// What the records of these pools ask for already. With none named, all pools.
    Apply {
        pools: Vec<String>,
    },
    Delete {
        pool: String,
    },
    Release {
        pool: String,
    },
    Drain {
        node: String,
    },
    Uncordon {
        node: String,
    },
    Remove {
        node: String,
        allow_even: bool,
    },
    Replace {
        node: String,
    },
    Adopt {
        node: String,
        provider: Option<String>,
        id: Option<String>,
    },
    Rejoin(rejoin::Request),
}

impl Change {
    pub fn scale(pool: &str, size: u32, remove: Vec<String>) -> Self {
        Self::Scale { pool: pool.to_owned(), size, remove, allow_even: false }
    }

    /// Checks it against the records, and writes nothing.
    pub async fn intent(&self, session: &mut Session) -> Result<Intent> {
        match self.clone() {
            Self::Create(written) => pool::create(session, *written).await,
            Self::Update { pool, edit, annotations } => {
                pool::update(session, &pool, edit, annotations)
            }
            Self::Scale { pool, size, remove, allow_even } => {
                pool::scale(session, &pool, size, remove, allow_even)
            }
            Self::Roll { pool, request } => roll::roll(session, &pool, request).await,
            Self::Steer { pool, steering } => roll::steer(session, &pool, steering),
            Self::Apply { pools } => pool::apply(session, pools),
            Self::Delete { pool } => pool::delete(session, &pool),
            Self::Release { pool } => pool::release(session, &pool),
            Self::Drain { node } => node::drain(session, &node),
            Self::Uncordon { node } => node::uncordon(session, &node),
            Self::Remove { node, allow_even } => node::remove(session, &node, allow_even),
            Self::Replace { node } => node::replace(session, &node).await,
            Self::Adopt { node, provider, id } => {
                node::adopt(session, &node, provider.as_deref(), id).await
            }
            Self::Rejoin(request) => request.intent(session).await,
        }
    }
}

/// Much as it would be typed, for the Run's record.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(pool) => {
                write!(f, "pool create {} --size {}", pool.name(), pool.wanted_size(0))
            }
            Self::Update { pool, edit: PoolEdit { size: Some(size), .. }, .. } => {
                write!(f, "pool update {pool}, at size {size}")
            }
            Self::Update { pool, .. } => write!(f, "pool update {pool}"),
            Self::Scale { pool, size, remove, .. } if remove.is_empty() => {
                write!(f, "pool scale {pool} {size}")
            }
            Self::Scale { pool, size, remove, .. } => {
                write!(f, "pool scale {pool} {size} --remove {}", remove.join(","))
            }
            Self::Roll { pool, request: RollRequest { version, flavor, image, .. } } => {
                write!(f, "pool roll {pool}")?;
                let version = version.map(|version| version.to_string());
                let named = [("version", &version), ("flavor", flavor), ("image", image)];
                let mut given =
                    named.iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?)));
                given.try_for_each(|(flag, value)| write!(f, " --{flag} {value}"))
            }
            Self::Steer { pool, steering } => write!(f, "pool {steering} {pool}"),
            Self::Apply { pools } if pools.is_empty() => write!(f, "apply"),
            Self::Apply { pools } => write!(f, "apply, for pool {}", pools.join(",")),
            Self::Delete { pool } => write!(f, "pool delete {pool}"),
            Self::Release { pool } => write!(f, "pool release {pool}"),
            Self::Drain { node } => write!(f, "node drain {node}"),
            Self::Uncordon { node } => write!(f, "node uncordon {node}"),
            Self::Remove { node, .. } => write!(f, "node remove {node}"),
            Self::Replace { node } => write!(f, "node replace {node}"),
            Self::Adopt { node, .. } => write!(f, "node adopt {node}"),
            Self::Rejoin(request) => write!(f, "node rejoin {}", request.node),
        }
    }
}
