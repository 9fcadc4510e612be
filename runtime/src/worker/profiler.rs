//! Carries out a request for a profile: notes each operator's boundaries while the counters stream.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::message::{Reply, Request, Stop};
use super::profile::{Call, MAX_CALLS, MAX_SAMPLES, Profile, Sampling, Site, SourceChoice};
use super::recorder::Traced;
use super::stop;
use crate::counters::clock::monotonic_nanoseconds;
use crate::counters::{Batch, Stream, StreamOptions, UsageSource};
use crate::error::{ensure, error};
use crate::sync::lock;
use crate::trace::event::name_and_tag_bytes;
use crate::trace::{Event, EventKind, Level, Tracer};
use crate::{Backend, Error, Result};

#[derive(Default)]
struct Boundaries {
    has_executed: bool,
    is_recording: bool,
    call_start: u64,
    calls: Vec<Call>,
    sites: Vec<Site>,
    /// By the result's name, a zero, and the operator. `key` is kept so that a lookup allocates nothing.
    site_numbers: HashMap<Vec<u8>, u64>,
    key: Vec<u8>,
}

impl Boundaries {
    fn note(&mut self, event: &Event) {
        match event.kind() {
            EventKind::BeginPipeline => self.has_executed = true,
            EventKind::Produce => self.call_start = monotonic_nanoseconds(),
            EventKind::EndProduce if self.is_recording && self.calls.len() <= MAX_CALLS => {
                let (end, site) = (monotonic_nanoseconds(), self.site(event));
                self.calls.push(Call { site, start: self.call_start, end });
                // Should a backend nest its calls, the outer one gets what follows the inner.
                self.call_start = end;
            }
            _ => {}
        }
    }

    fn site(&mut self, event: &Event) -> u64 {
        let (result, operator) = name_and_tag_bytes(event);
        self.key.clear();
        [result, &[0], operator].iter().for_each(|part| self.key.extend_from_slice(part));
        if let Some(&number) = self.site_numbers.get(&self.key) {
            return number;
        }
        let number = self.sites.len() as u64;
        self.sites.push(Site { operator: event.tag().into(), result: event.name().into() });
        self.site_numbers.insert(self.key.clone(), number);
        number
    }
}

/// A running stream, and the profile that it adds to.
struct Sampler {
    stream: Stream,
    profile: Arc<Mutex<Profile>>,
    /// Those that the process had at the start, if later ones are not sampled.
    #[cfg(target_os = "linux")]
    threads: Option<Vec<i32>>,
}

impl Sampler {
    fn start(sampling: Sampling) -> Result<Self> {
        let period = Duration::from_nanos(sampling.period_nanoseconds);
        let notes = match sampling.source {
            SourceChoice::Perf => return Self::perf(period),
            SourceChoice::Portable => Vec::new(),
            SourceChoice::Any => match Self::perf(period) {
                Ok(sampler) => return Ok(sampler),
                Err(error) => vec![format!("the portable sampler stood in for {error}")],
            },
        };
        let source = UsageSource::new(period)?;
        let profile = Profile { notes, ..described("portable", source.counters()) };
        Self::stream(Stream::new(source, StreamOptions::new())?, profile)
    }

    #[cfg(target_os = "linux")]
    fn perf(period: Duration) -> Result<Self> {
        use crate::counters::{PerfOptions, PerfSource, Source, threads_of_process};

        let source = PerfSource::new(PerfOptions::new(period).all_threads())?;
        let profile = described("perf_event", &source.counters());
        let options = StreamOptions::new().buffer_bytes(source.format().chiplets * (64 << 10));
        let threads = Some(threads_of_process()?);
        Ok(Self { threads, ..Self::stream(Stream::new(source, options)?, profile)? })
    }

    #[cfg(not(target_os = "linux"))]
    fn perf(_: Duration) -> Result<Self> {
        Err(error!(NotSupported, "perf_event: only Linux has it"))
    }

    fn stream(mut stream: Stream, profile: Profile) -> Result<Self> {
        let profile = Arc::new(Mutex::new(profile));
        let (shared, mut lost_by_thread) = (profile.clone(), HashMap::new());
        stream.start(move |batch: &Batch| {
            let (mut profile, lost) = (lock(&shared), lost_by_thread.entry(batch.chiplet).or_insert(0));
            ensure!(
                profile.samples().len() + batch.samples().len() <= MAX_SAMPLES,
                NotSupported,
                "there are more than {MAX_SAMPLES} samples; ask for a lower rate or fewer executions"
            );
            *lost += batch.lost_before;
            for sample in batch.samples() {
                let words = sample.as_chunks().0.iter().copied().map(u64::from_le_bytes);
                let header = [batch.chiplet as u64, std::mem::take(lost)];
                profile.sample_words.extend(header.into_iter().chain(words));
            }
            Ok(())
        })?;
        Ok(Self {
            stream,
            profile,
            #[cfg(target_os = "linux")]
            threads: None,
        })
    }

    fn stop(mut self) -> Result<Profile> {
        #[cfg(target_os = "linux")]
        if let Some(before) = &self.threads {
            // Two are the stream's.
            let threads = crate::counters::threads_of_process()?;
            let new = threads.iter().filter(|thread| !before.contains(thread)).count();
            lock(&self.profile).notes.extend((new > 2).then(|| {
                "threads that began during the run were not sampled; a warm-up lets them begin first".into()
            }));
        }
        let summary = self.stream.stop()?;
        let mut profile = std::mem::take(&mut *lock(&self.profile));
        profile.lost = summary.lost;
        if summary.gaps > 0 || summary.drain_limit_hit {
            profile.notes.push("more samples may have been lost than were counted".into());
        }
        Ok(profile)
    }
}

fn described(source: &str, counters: &[&str]) -> Profile {
    let counters = counters.iter().map(|&name| name.into()).collect();
    Profile { source: source.into(), counters, ..Profile::default() }
}

pub fn run(backend: &mut dyn Backend, request: &Request, sampling: Sampling) -> Reply {
    measure(backend, request, sampling)
        .unwrap_or_else(|stop| Reply { stop: Some(stop), ..Reply::default() })
}

fn measure(
    backend: &mut dyn Backend,
    request: &Request,
    sampling: Sampling,
) -> std::result::Result<Reply, Stop> {
    let unsupported = |error: Error| Stop::Unsupported(error.to_string());
    let boundaries = Arc::<Mutex<Boundaries>>::default();
    let noted = boundaries.clone();
    let tracer = Tracer::with_handler(move |_, event| lock(&noted).note(event));
    let mut traced = Traced(backend, Ok(tracer.level(Level::Operators)));
    let mut executable =
        super::load(&mut traced, request).map_err(|error| stop(error, Stop::NotLoaded))?;
    let inputs = request.first_inputs();
    let mut outputs = Vec::new();
    let mut execute = |times: u32| {
        (0..times).try_for_each(|_| {
            outputs = executable.execute(inputs).map_err(|error| stop(error, Stop::Refused))?;
            check(&lock(&boundaries)).map_err(unsupported)
        })
    };
    execute(sampling.warmup)?;
    lock(&boundaries).is_recording = true;
    let sampler = Sampler::start(sampling).map_err(unsupported)?;
    let start = monotonic_nanoseconds();
    execute(sampling.repeat)?;
    let end = monotonic_nanoseconds();
    let sampled = sampler.stop().map_err(unsupported)?;
    let Boundaries { sites, calls, .. } = std::mem::take(&mut *lock(&boundaries));
    let profile = Some(Profile { sites, calls, start, end, ..sampled }.encode());
    Ok(Reply { executions: vec![outputs], profile, ..Reply::default() })
}

fn check(boundaries: &Boundaries) -> Result<()> {
    if !boundaries.has_executed {
        return Err(error!(NotSupported, "it does not tell where its operators begin and end"));
    }
    ensure!(
        boundaries.calls.len() <= MAX_CALLS,
        NotSupported,
        "there are more than {MAX_CALLS} calls; ask for fewer executions"
    );
    Ok(())
}
