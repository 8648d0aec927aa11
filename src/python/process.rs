//! Devices by name, and the functions that concern the whole process.

use pyo3::prelude::*;

use crate::cuda::{Device, Presence, kernels, version_name};
use crate::error::{Result, bail};
use crate::read::Destination;
use crate::table::Location;

pub fn destination(device: Option<&str>) -> Result<Destination> {
    let numbered = |name: &str, prefix| Some(name.strip_prefix(prefix)?.parse::<u16>().ok()?.into());
    Ok(match device {
        None => Destination::Default,
        Some("cpu") => Destination::Host(None),
        Some("cuda") => Destination::Gpu(None),
        // The second form comes from a scan that keeps its GPU in other threads.
        Some(other) => match (numbered(other, "cuda:"), numbered(other, "cpu from cuda:")) {
            (ordinal @ Some(_), _) => Destination::Gpu(ordinal),
            (_, ordinal @ Some(_)) => Destination::Host(ordinal),
            _ => bail!(Argument, "device must be \"cpu\", \"cuda\", \"cuda:N\" or a GPU's number, not {other:?}"),
        },
    })
}

pub fn device_name(location: Location) -> String {
    location.map_or("cpu".into(), |device| format!("cuda:{}", device.ordinal))
}

/// The GPU that this thread has made current, if any. Asking does not start the driver.
#[pyfunction]
pub fn chosen_gpu() -> Option<i32> {
    Device::chosen_ordinal()
}

#[pyfunction]
pub fn warm_up(py: Python, device: Option<&str>, wait: bool) -> PyResult<()> {
    let locate = destination(device)?.locator();
    let warm_up = move || locate()?.map_or(Ok(()), |device| device.warm_up(crate::runtime::threads::most_workers()));
    if wait {
        return Ok(py.detach(warm_up)?);
    }
    // The first read meets any error again, and reports it.
    crate::runtime::threads::spawn("warpquet-start", warm_up)?;
    Ok(())
}

#[pyfunction]
pub fn release_memory(py: Python, pinned: bool) -> PyResult<()> {
    Ok(py.detach(|| Device::started().into_iter().try_for_each(|device| device.release_memory(pinned)))?)
}

#[pyfunction]
pub fn memory_info(py: Python) -> [u64; 3] {
    let each: Vec<_> = py.detach(|| Device::started().into_iter().map(Device::memory_info).collect());
    std::array::from_fn(|kind| each.iter().map(|info| info[kind]).sum())
}

/// Names and values for `--doctor`.
#[pyfunction]
pub fn describe() -> PyResult<Vec<(String, String)>> {
    let mut facts = vec![
        ("kernels".into(), kernels::targets().collect::<Vec<_>>().join(", ")),
        ("threads".into(), crate::runtime::threads::count().to_string()),
    ];
    match Presence::get()? {
        Presence::Absent(reason) => facts.push(("GPU".into(), format!("none: {reason}; the CPU engine reads"))),
        Presence::Broken(reason) => facts.push(("driver".into(), reason.clone())),
        Presence::Gpus { count, driver_version } => {
            facts.push(("driver".into(), format!("CUDA {}", version_name(*driver_version))));
            for ordinal in 0..*count {
                let description = Device::get(ordinal).and_then(Device::describe);
                facts.push((format!("cuda:{ordinal}"), description.unwrap_or_else(|error| error.to_string())));
            }
        }
    }
    Ok(facts)
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(chosen_gpu, module)?)?;
    module.add_function(wrap_pyfunction!(describe, module)?)?;
    module.add_function(wrap_pyfunction!(memory_info, module)?)?;
    module.add_function(wrap_pyfunction!(release_memory, module)?)?;
    module.add_function(wrap_pyfunction!(warm_up, module)?)?;
    Ok(())
}
