//! AMD's monitor: on a stand-in for its driver, and on the real library without a GPU.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use opgauge_runtime::counters::spm::{Descriptor, Reading, Revision, SpmSource};
use opgauge_runtime::counters::{Batch, Format, Stream, StreamOptions};
use opgauge_runtime::{ErrorCode, Result};
use rstest::rstest;

use crate::installed;
use crate::support::{Sandbox, repository};

fn page(fields: &[u32], map: &[u16]) -> Vec<u8> {
    let fields = fields.iter().flat_map(|field| field.to_le_bytes());
    fields.chain(map.iter().flat_map(|entry| entry.to_le_bytes())).collect()
}

/// The stand-in's: two chiplets, a global counter in slot 4, and one in its only engine's slot 0.
fn descriptor() -> Descriptor {
    Descriptor::parse(&page(&[1, 1, 1, 1, 1, 2, 2, 0], &[0x8004, 0]), Revision::Original).unwrap()
}

fn stand_in(sandbox: &Sandbox, settings: &[&str]) -> PathBuf {
    let library = sandbox.path("libstand-in.so");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-pthread", "-o"]).arg(&library);
    compiler.args(settings.iter().map(|setting| format!("-D{setting}")));
    assert!(compiler.arg(repository("tests/drivers/hsa_stand_in.c")).status().unwrap().success());
    library
}

fn open(library: &Path) -> Result<SpmSource> {
    // SAFETY: each of these libraries is an HSA runtime, or lacks its functions.
    unsafe { SpmSource::open_library(library, 0, &descriptor()) }
}

/// Slices hold eight segments, and a little is left over.
fn stream(library: &Path) -> Stream {
    let options = StreamOptions::new().buffer_bytes(2 * (32 + 8 * 64) + 50);
    let options = options.interval(Duration::from_millis(20)).patience(Duration::MAX);
    Stream::new(open(library).unwrap(), options).unwrap()
}

/// Starts a stream, whose callback checks each sample's values and sends on its chiplet and number.
fn start(stream: &mut Stream) -> Result<mpsc::Receiver<(usize, u64)>> {
    let (descriptor, (sender, receiver)) = (descriptor(), mpsc::channel());
    let callback = move |batch: &Batch| {
        let readings: Vec<_> = descriptor.decode(batch.segments)?.collect();
        for [global, engine] in readings.as_chunks().0 {
            assert_eq!((global.engine, global.value), (None, 1000 + batch.chiplet as u64));
            assert_eq!((engine.engine, engine.value), (Some(0), 3 * engine.timestamp % 65_536));
            let _ = sender.send((batch.chiplet, global.timestamp));
        }
        Ok(())
    };
    stream.start(callback).map(|()| receiver)
}

fn numbers(samples: &[(usize, u64)], chiplet: usize) -> Vec<u64> {
    samples.iter().filter(|sample| sample.0 == chiplet).map(|sample| sample.1).collect()
}

#[test]
fn each_run_delivers_every_sample_once_in_order() {
    let sandbox = Sandbox::new();
    let mut stream = stream(&stand_in(&sandbox, &[]));
    for waits in [false, true, false] {
        let receiver = start(&mut stream).unwrap();
        let mut samples: Vec<_> = receiver.iter().take(if waits { 200 } else { 0 }).collect();
        // An idle stream must go on waiting its whole interval: the stand-in fails a caller that spins.
        std::thread::sleep(Duration::from_millis(if waits { 100 } else { 0 }));
        let summary = stream.stop().unwrap();
        samples.extend(receiver);
        assert_eq!(
            [0, 1].map(|chiplet| numbers(&samples, chiplet)),
            [(); 2].map(|()| Vec::from_iter(0..100))
        );
        // Twelve buffers were full. What the driver said of the run before is no gap of this one.
        assert_eq!(
            (summary.delivered, summary.gaps, summary.drain_limit_hit),
            (200, 2 * 12, false)
        );
    }
}

#[test]
fn a_loss_in_the_driver_is_reported_as_a_gap() {
    let sandbox = Sandbox::new();
    let mut stream = stream(&stand_in(&sandbox, &["SAMPLES=20", "DROPPED=5"]));
    let (sender, receiver) = mpsc::channel();
    let callback = move |batch: &Batch| {
        sender.send((batch.chiplet, batch.samples().len(), batch.gap)).unwrap();
        Ok(())
    };
    stream.start(callback).unwrap();
    assert_eq!(stream.stop().unwrap().gaps, 2);
    assert_eq!(
        Vec::from_iter(receiver),
        [(0, 8, true), (1, 8, true), (0, 7, false), (1, 7, false)]
    );
}

#[test]
fn a_monitor_that_is_still_running_hits_the_drain_limit_and_its_last_buffer_is_read() {
    let sandbox = Sandbox::new();
    let library = stand_in(&sandbox, &["SAMPLES=UINT64_MAX"]);
    let options = StreamOptions::new().interval(Duration::from_millis(20)).drain_limit(0);
    let mut stream = Stream::new(open(&library).unwrap(), options.buffer_bytes(1000)).unwrap();
    let receiver = start(&mut stream).unwrap();
    let summary = stream.stop().unwrap();
    assert!(summary.drain_limit_hit && summary.delivered > 0);
    assert_eq!(receiver.iter().count() as u64, summary.delivered);
}

#[test]
fn after_a_driver_error_nothing_comes_twice_and_stop_fails() {
    let sandbox = Sandbox::new();
    let mut stream = stream(&stand_in(&sandbox, &["FAILING_CALL=4"]));
    let receiver = start(&mut stream).unwrap();
    let failure = stream.stop().unwrap_err();
    let message = "the source: hsa_amd_spm_set_dest_buffer failed with status 0x1000";
    assert_eq!(failure.to_string(), message);
    assert_eq!(numbers(&Vec::from_iter(receiver), 1), Vec::from_iter(0..16));

    start(&mut stream).unwrap();
    assert_eq!(stream.stop().unwrap().delivered, 200);
}

#[test]
fn a_start_that_fails_is_an_error_and_claims_nothing() {
    let sandbox = Sandbox::new();
    let library = stand_in(&sandbox, &["FAILING_CALL=1"]);
    let (mut first, mut second) = (stream(&library), stream(&library));
    assert!(start(&mut first).unwrap_err().message().contains("hsa_amd_spm_set_dest_buffer"));
    start(&mut first).unwrap();
    assert!(start(&mut second).unwrap_err().message().contains("hsa_amd_spm_acquire"));
    drop(first);
    start(&mut second).unwrap();
    assert_eq!(second.stop().unwrap().delivered, 200);
}

#[rstest]
fn a_false_header_is_an_error(#[values("EXAGGERATION=64", "EXAGGERATION=-2")] setting: &str) {
    let sandbox = Sandbox::new();
    let mut stream = stream(&stand_in(&sandbox, &[setting]));
    let receiver = start(&mut stream).unwrap();
    assert!(stream.stop().unwrap_err().to_string().contains("the header of chiplet 1 claims"));
    let samples = Vec::from_iter(receiver);
    assert_eq!((numbers(&samples, 0), numbers(&samples, 1)), (Vec::from_iter(0..16), vec![]));
}

#[rstest]
#[case("WITHOUT_SPM", "it lacks hsa_amd_spm_set_dest_buffer")]
#[case("GPUS=0", "there is no AMD GPU 0; 0 were found")]
fn an_unfit_runtime_is_refused(#[case] setting: &str, #[case] message: &str) {
    let error = open(&stand_in(&Sandbox::new(), &[setting])).unwrap_err().to_string();
    assert!(error.contains("libstand-in.so") && error.contains(message), "{error}");
}

#[test]
fn a_missing_library_is_named() {
    let error = open(&Sandbox::new().path("libabsent.so")).unwrap_err();
    assert!(error.message().contains("libabsent.so: cannot load the HSA runtime"), "{error}");
}

#[test]
#[ignore = "needs conda-forge's rocr-runtime, and no AMD GPU; ci/peers runs it"]
fn the_real_runtime_loads_and_finds_no_gpu() {
    // Every function is looked up before `hsa_init` is called.
    let error = open(installed::rocr_runtime().as_ref()).unwrap_err();
    assert_eq!(error.code(), ErrorCode::NotFound);
    let message = "there is no usable AMD GPU: hsa_init failed with status 0x1008";
    assert!(error.message().contains(message), "{error}");
}

#[test]
fn the_later_descriptor_has_wide_counters_and_one_for_each_array() {
    // Two global lines, and one line for each of two engines with two arrays. No chiplets means one.
    let bytes = page(&[1, 2, 1, 2, 2, 1, 0, 0, 2, 0], &[0x9005, 0x4003, 7]);
    let descriptor = Descriptor::parse(&bytes, Revision::WithWorkgroupProcessors).unwrap();
    assert_eq!(descriptor.format(), Format::new(1, 128));
    let mut slots = Vec::from_iter(0..64);
    slots[48 + 7] = 0xffff;
    let segment = page(&[], &slots);
    let readings: Vec<_> = descriptor.decode(&segment).unwrap().collect();
    let plain = |reading: &Reading| (reading.event, reading.engine, reading.array, reading.value);
    let expected = [
        (0, None, 0, 21 << 16 | 5),
        (1, Some(0), 0, 35),
        (1, Some(0), 1, 39),
        (1, Some(1), 0, 51),
        (1, Some(1), 1, u64::MAX),
    ];
    assert_eq!(Vec::from_iter(readings.iter().map(plain)), expected);
    assert_eq!(readings[0].timestamp, 0x0003_0002_0001_0000);
    assert!(descriptor.decode(&segment[..126]).is_err());
}

#[rstest]
#[case(&[1, 1], &[], "only 8 bytes")]
#[case(&[2, 1, 1, 1, 1, 1, 0, 0], &[], "version 2")]
#[case(&[1, 0, 1, 0, 1, 1, 0, 0], &[], "0 lines")]
#[case(&[1, u32::MAX, u32::MAX, 2, 1, 1, 0, 0], &[], "lines")]
#[case(&[1, 1, 0, u32::MAX, 1, 1, 0, 0], &[], "shader engines")]
#[case(&[1, 1, 1, 1, 1, 1, u32::MAX, u32::MAX], &[0], "no entry 1")]
#[case(&[1, 1, 1, 1, 1, 1, 1, 0], &[0x8020], "slot 32 of 32")]
#[case(&[1, 1, 1, 2, 1, 1, 1, 0], &[16], "slot 48 of 48")]
fn a_bad_descriptor_is_refused(#[case] fields: &[u32], #[case] map: &[u16], #[case] message: &str) {
    let error = Descriptor::parse(&page(fields, map), Revision::Original).unwrap_err();
    assert!(error.message().contains(message), "{error}");
}
