//! Readings are placed in segments by a random descriptor, and must come back. Then it is damaged.

use anyhow::{Result, ensure};
use opgauge_runtime::counters::spm::{Descriptor, Revision};

use crate::support::rng::Rng;

const LINE: usize = 16;

/// A reading's event, engine, array and workgroup processor.
type Label = (u32, Option<u32>, u32, u32);

struct Design {
    revision: Revision,
    page: Vec<u8>,
    slots: usize,
    /// Each reading's label, slot, and whether it has 32 bits.
    readings: Vec<(Label, usize, bool)>,
}

fn design(rng: &mut Rng) -> Design {
    let is_later = rng.flag();
    let [global_lines, engine_lines] = [(); 2].map(|()| rng.size(2..=4));
    let [engines, arrays, processors] = [(); 3].map(|()| rng.size(1..=3));
    let (mut map, mut further, mut readings) = (Vec::new(), Vec::new(), Vec::new());
    for event in 0..rng.size(0..=10) as u32 {
        let is_global = rng.flag();
        let is_wide = is_later && rng.flag();
        let [per_array, per_processor] = [(); 2].map(|()| is_later && !is_global && rng.flag());
        let lines = if is_global { global_lines } else { engine_lines } - usize::from(is_wide);
        let mut instances = Vec::new();
        for array in 0..if per_array { arrays } else { 1 } {
            for processor in 0..if per_processor { processors } else { 1 } {
                instances.push((array as u32, processor as u32, rng.below(lines * LINE)));
            }
        }
        let flags = [is_global, per_array, per_processor, is_wide];
        let flags = flags.into_iter().fold(0, |bits, flag| bits << 1 | u16::from(flag));
        map.push(flags << 12 | instances[0].2 as u16);
        further.extend(instances[1..].iter().map(|instance| instance.2 as u16));
        if is_global {
            readings.push(((event, None, 0, 0), instances[0].2, is_wide));
            continue;
        }
        for engine in 0..engines {
            let base = LINE * (global_lines + engine_lines * engine);
            readings.extend(instances.iter().map(|&(array, processor, slot)| {
                ((event, Some(engine as u32), array, processor), base + slot, is_wide)
            }));
        }
    }
    let mut fields = vec![1, global_lines, engine_lines, engines, arrays];
    let chiplets = rng.size(0..=8);
    fields.extend(if is_later { vec![processors, chiplets, 0] } else { vec![chiplets] });
    fields.extend([map.len(), 0]);
    let header = fields.into_iter().flat_map(|field| (field as u32).to_le_bytes());
    Design {
        revision: if is_later { Revision::WithWorkgroupProcessors } else { Revision::Original },
        page: header.chain(map.into_iter().chain(further).flat_map(u16::to_le_bytes)).collect(),
        slots: LINE * (global_lines + engine_lines * engines),
        readings,
    }
}

pub fn check(rng: &mut Rng) -> Result<()> {
    let Design { revision, mut page, slots, readings } = design(rng);
    let descriptor = Descriptor::parse(&page, revision)?;
    let data: Vec<u16> = (0..slots * rng.size(0..=3))
        .map(|_| if rng.percent(30) { 0xffff } else { rng.next() as u16 })
        .collect();
    let mut expected = Vec::new();
    for segment in data.chunks(slots) {
        let timestamp =
            segment[..4].iter().rev().fold(0, |time, &part| time << 16 | u64::from(part));
        for &(label, slot, is_wide) in &readings {
            let halves = [slot + LINE, slot][usize::from(!is_wide)..].to_vec();
            let value =
                halves.iter().fold(0, |value, &half| value << 16 | u64::from(segment[half]));
            let all_ones = halves.iter().all(|&half| segment[half] == 0xffff);
            let is_marked = all_ones && revision != Revision::Original;
            expected.push((timestamp, label, if is_marked { u64::MAX } else { value }));
        }
    }
    let mut bytes: Vec<_> = data.iter().flat_map(|slot| slot.to_le_bytes()).collect();
    let decoded: Vec<_> = descriptor
        .decode(&bytes)?
        .map(|it| (it.timestamp, (it.event, it.engine, it.array, it.workgroup_processor), it.value))
        .collect();
    ensure!(decoded == expected, "it gave {decoded:?}, not {expected:?}");
    bytes.extend(vec![0; rng.size(1..=2 * slots - 1)]);
    ensure!(descriptor.decode(&bytes).is_err(), "it took a partial segment");

    // The decoder is safe code, so a read out of bounds is a panic, which fails the round.
    for _ in 0..20 {
        let (at, any) = (rng.below(page.len()), rng.next() as u8);
        let original = std::mem::replace(&mut page[at], rng.pick(&[0, 1, 0x80, 0xff, any]));
        let len = if rng.percent(10) { rng.below(page.len()) } else { page.len() };
        let revision = rng.pick(&[revision, Revision::Original, Revision::WithWorkgroupProcessors]);
        match Descriptor::parse(&page[..len], revision) {
            Ok(damaged) => {
                let segment = vec![1; damaged.format().segment_bytes];
                let is_from_segment = |value| value == 0x0101 || value == 0x0101_0101;
                ensure!(
                    damaged.decode(&segment)?.all(|it| is_from_segment(it.value)),
                    "a stray value"
                );
            }
            Err(_) => page[at] = original,
        }
    }
    Ok(())
}
