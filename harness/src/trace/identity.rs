//! What makes two events of different runs the same event, whatever their ids and their threads' timing.
//!
//! A file does not say which thread wrote an event. So order counts only where no schedule can change
//! it: between pipelines that never overlap, between a method's kernel calls, and between stores to
//! one place in one produce.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use opgauge_runtime::internal::trace::name_and_tag_bytes;
use opgauge_runtime::internal::trace::packet::Packet;
use opgauge_runtime::trace::EventKind;

#[derive(Clone, Copy)]
pub struct Identity {
    /// Stands for the event, its ancestors, and its turn where order counts.
    pub whole: u64,
    /// Stands for a load or store without its values.
    pub place: Option<u64>,
}

struct Scope {
    kind: EventKind,
    identity: u64,
    /// The id of the pipeline whose calls are counted here. Inside a call there is none.
    pipeline: Option<i32>,
    calls: u64,
    /// For each place, the last store to it.
    stores: HashMap<u64, u64>,
}

#[derive(Default)]
pub struct Identifier {
    orders_pipelines: bool,
    /// Whether a pipeline has begun while another was open.
    pub saw_overlap: bool,
    pipelines: u64,
    open_pipelines: u64,
    open: HashMap<i32, Scope>,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Identifier {
    pub fn new(orders_pipelines: bool) -> Self {
        Self { orders_pipelines, ..Self::default() }
    }

    /// Takes a trace's packets in turn. The bounds of parallel tasks, which only tell of threads, have no identity.
    pub fn identify(&mut self, &Packet { id, event, .. }: &Packet) -> Option<Identity> {
        let (kind, (name, tag)) = (event.kind(), name_and_tag_bytes(&event));
        let place = hash((kind, name, event.value_index(), event.coordinates()));
        let mut hasher = DefaultHasher::new();
        (place, tag, event.value_type()).hash(&mut hasher);
        event.lanes().for_each(|lane| hasher.write(lane));
        let contents = hasher.finish();

        let parent = self.open.get_mut(&event.parent());
        let (ancestry, mut pipeline, ends_parent) = match &parent {
            Some(scope) => (scope.identity, scope.pipeline, scope.kind.end() == Some(kind)),
            None => (0, None, false),
        };
        let turn = match (kind, parent) {
            (EventKind::Store, Some(scope)) => scope.stores.insert(place, contents).unwrap_or(0),
            (EventKind::Produce, _) if !tag.is_empty() => {
                pipeline.take().and_then(|id| self.open.get_mut(&id)).map_or(0, |scope| {
                    scope.calls += 1;
                    scope.calls
                })
            }
            (EventKind::BeginPipeline, _) => {
                self.saw_overlap |= self.open_pipelines > 0;
                self.open_pipelines += 1;
                self.pipelines += u64::from(self.orders_pipelines);
                pipeline = Some(id);
                self.pipelines
            }
            _ => 0,
        };
        if ends_parent {
            self.open_pipelines -= u64::from(kind == EventKind::EndPipeline);
            self.open.remove(&event.parent());
        }
        let is_task = matches!(kind, EventKind::BeginParallelTask | EventKind::EndParallelTask);
        let whole = if is_task { ancestry } else { hash((contents, ancestry, turn)) };
        if kind.end().is_some() {
            let scope = Scope { kind, identity: whole, pipeline, calls: 0, stores: HashMap::new() };
            self.open.insert(id, scope);
        }
        (!is_task).then_some(Identity { whole, place: kind.is_access().then_some(place) })
    }
}
