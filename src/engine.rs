//! Chooses who decodes, and runs a read from its sources to its table.

use std::sync::Arc;

use parquet::basic::CompressionCodec;

use crate::cuda::{Device, Meter, Presence};
use crate::error::{Error, Result};
use crate::profile::Phases;
use crate::scan::{Chunk, Counts, Scan, ScanOptions};
use crate::source::Input;
use crate::table::{Location, Table};
use crate::{cpu, read};

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Auto,
    Gpu,
    Cpu,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    /// The current GPU, or the host if there is no GPU.
    Default,
    Host,
    /// Without a number, the current one.
    Gpu(Option<i32>),
}

impl Destination {
    /// Fixes the number, which depends on the calling thread.
    pub fn locator(self) -> impl FnOnce() -> Result<Location> + Send {
        let ordinal = match self {
            Self::Host => 0,
            Self::Gpu(Some(ordinal)) => ordinal,
            Self::Default | Self::Gpu(None) => Device::current_ordinal(),
        };
        move || match self {
            Self::Host => Ok(None),
            Self::Default if matches!(Presence::get()?, Presence::Absent(_)) => Ok(None),
            Self::Default | Self::Gpu(_) => Device::get(ordinal).map(Some),
        }
    }
}

pub struct Stats {
    pub engine: &'static str,
    pub bytes_read: u64,
    pub row_groups_read: usize,
    pub counts: Counts,
    pub meter: Arc<Meter>,
    pub phases: Vec<(&'static str, f64)>,
}

pub fn read(
    inputs: Vec<Input>,
    options: &ScanOptions,
    engine: Engine,
    destination: Destination,
) -> Result<(Table, Stats)> {
    let (phases, counts, meter) = (Phases::start(), Counts::default(), Arc::<Meter>::default());
    let decoder = match (engine, destination) {
        (Engine::Gpu, Destination::Default | Destination::Host) => Destination::Gpu(None),
        _ => destination,
    };
    let (scan, device) = phases.run("scan", || scan_and_locate(inputs, options, decoder))?;
    let chunks = scan.chunks()?;
    let gpu = device.filter(|_| engine == Engine::Gpu || (engine == Engine::Auto && !host_decodes_sooner(&chunks)));
    let on_gpu = gpu.map(|device| {
        let decompresses_on_host = engine == Engine::Auto && host_decompresses_sooner(&chunks);
        let (scan, chunks, meter, counts, phases) = (&scan, &chunks[..], &meter, &counts, &phases);
        read::Read { scan, chunks, device, decompresses_on_host, wave_bytes: options.wave_bytes, meter, counts, phases }
            .run()
    });
    let is_beyond_kernels =
        |outcome: &Result<_>| engine == Engine::Auto && matches!(outcome, Err(Error::Unsupported(_)));
    let (columns, gpu) = match on_gpu.filter(|outcome| !is_beyond_kernels(outcome)) {
        Some(columns) => (columns?, gpu),
        None => (cpu::read(&scan, &chunks, &counts, &phases)?, None),
    };
    let table = Table::new(columns, scan.layout.metadata.clone(), scan.num_rows, gpu);
    let table = phases.run("transfer", || table.to(device.filter(|_| destination != Destination::Host), &meter))?;
    let (bytes_read, row_groups_read) = (scan.bytes_read(), scan.num_row_groups());
    let engine = if gpu.is_some() { "gpu" } else { "cpu" };
    Ok((table, Stats { engine, bytes_read, row_groups_read, counts, meter, phases: phases.milliseconds() }))
}

fn scan_and_locate(inputs: Vec<Input>, options: &ScanOptions, decoder: Destination) -> Result<(Scan, Location)> {
    let locate = decoder.locator();
    if decoder == Destination::Host || Presence::is_known() {
        return Ok((Scan::new(inputs, options)?, locate()?));
    }
    // The driver takes a quarter of a second to start, so the footers are read meanwhile.
    std::thread::scope(|scope| {
        let device = scope.spawn(locate);
        Ok((Scan::new(inputs, options)?, device.join().expect("the driver panicked")?))
    })
}

fn total(chunks: &[Chunk], of_chunk: impl Fn(&Chunk) -> u64) -> u64 {
    chunks.iter().map(of_chunk).fold(0, u64::saturating_add)
}

/// The launches and waits of the smallest read take as long as one core needs for this much work.
/// The thresholds here and below come from `benchmarks/engines.py`.
fn host_decodes_sooner(chunks: &[Chunk]) -> bool {
    !chunks.is_empty() && total(chunks, |chunk| chunk.uncompressed_bytes + 4 * chunk.num_levels + 4096) <= 224 << 10
}

/// The kernels of zstd and gzip take as long for one page as for hundreds, so the host wins on little data.
fn host_decompresses_sooner(chunks: &[Chunk]) -> bool {
    let is_quick = |chunk: &Chunk| !matches!(chunk.codec, CompressionCodec::ZSTD | CompressionCodec::GZIP);
    let (bytes, threads) = (total(chunks, |chunk| chunk.uncompressed_bytes), crate::threads::upload_count() as u64);
    !chunks.iter().all(is_quick) && bytes <= threads * (256 << 10)
}
