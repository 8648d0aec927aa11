//! Chooses who decodes, and runs a read from its sources to its table.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parquet::basic::CompressionCodec;

use crate::cuda::{Device, Meter, Presence};
use crate::error::Result;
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
    pub peak_device_bytes: u64,
    pub milliseconds: f64,
    pub pages: u64,
    pub waves: u64,
    pub host_decompressed_pages: u64,
    pub kernel_launches: u64,
    pub host_waits: u64,
}

pub fn read(
    inputs: Vec<Input>,
    options: &ScanOptions,
    engine: Engine,
    destination: Destination,
) -> Result<(Table, Stats)> {
    let start = Instant::now();
    let decoder = match (engine, destination) {
        (Engine::Gpu, Destination::Default | Destination::Host) => Destination::Gpu(None),
        _ => destination,
    };
    let (scan, device) = if decoder == Destination::Host || Presence::is_known() {
        (Scan::new(inputs, options)?, decoder.locator()()?)
    } else {
        // The driver takes a third of a second to start, so the footers are read meanwhile.
        let locate = decoder.locator();
        std::thread::scope(|scope| {
            let device = scope.spawn(locate);
            Ok::<_, crate::error::Error>((Scan::new(inputs, options)?, device.join().expect("the driver panicked")?))
        })?
    };

    read::trace(999, "scanned");
    let (chunks, counts, meter) = (scan.chunks()?, Counts::default(), Arc::<Meter>::default());
    read::trace(999, "chunks");
    let gpu = device.filter(|_| engine != Engine::Cpu);
    let columns = match gpu {
        Some(device) => {
            let decompresses_on_host = engine == Engine::Auto && host_decompresses_sooner(&chunks);
            read::Read {
                wave_bytes: options.wave_bytes,
                scan: &scan,
                chunks: &chunks,
                device,
                decompresses_on_host,
                meter: &meter,
                counts: &counts,
            }
            .run()?
        }
        None => cpu::read(&scan, &chunks, &counts)?,
    };
    read::trace(999, "decoded");
    let table = Table::new(columns, scan.layout.metadata.clone(), scan.num_rows, gpu);
    let table = table.to(device.filter(|_| destination != Destination::Host), &meter)?;
    read::trace(999, "table");
    let stats = Stats {
        engine: if gpu.is_some() { "gpu" } else { "cpu" },
        bytes_read: scan.bytes_read(),
        row_groups_read: scan.num_row_groups(),
        peak_device_bytes: meter.peak_device_bytes.load(Relaxed),
        milliseconds: start.elapsed().as_secs_f64() * 1e3,
        pages: counts.pages.load(Relaxed),
        waves: counts.waves.load(Relaxed),
        host_decompressed_pages: counts.host_decompressed_pages.load(Relaxed),
        kernel_launches: meter.kernel_launches.load(Relaxed),
        host_waits: meter.host_waits.load(Relaxed),
    };
    read::dump(start);
    Ok((table, stats))
}

/// A decompressing kernel takes as long for one page as for hundreds, so the host wins on little data.
fn host_decompresses_sooner(chunks: &[Chunk]) -> bool {
    let compressed = chunks.iter().filter(|chunk| chunk.codec != CompressionCodec::UNCOMPRESSED);
    compressed.map(|chunk| chunk.uncompressed_bytes).fold(0, u64::saturating_add) <= read::tuned("WQ_HOST", 1024) << 10
}
