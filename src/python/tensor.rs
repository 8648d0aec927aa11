//! The native side of `warpquet.Tensor`, and DLPack.
//! https://dmlc.github.io/dlpack/latest/python_spec.html

use arrow_schema::DataType;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned};
use dlpark::metadata::Dynamic;
use dlpark::python::{ExportAbi, ExportRequest};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use super::process::device_name;
use crate::table::{Buffer, Location};

/// Compact, and in row-major order.
#[pyclass(frozen, module = "warpquet._native")]
pub struct Tensor {
    buffer: Buffer,
    /// As NumPy spells it: "int", "uint" or "float".
    #[pyo3(get)]
    kind: &'static str,
    #[pyo3(get)]
    item_bytes: u8,
    #[pyo3(get)]
    shape: Vec<u64>,
}

fn dlpack_device(location: Location) -> DLDevice {
    let (device_type, device_id) =
        location.map_or((DLDeviceType::CPU, 0), |device| (DLDeviceType::CUDA, device.ordinal));
    DLDevice { device_type, device_id }
}

impl Tensor {
    pub fn new(buffer: &Buffer, number: &DataType, shape: Vec<u64>) -> Self {
        let kind = match number {
            _ if number.is_floating() => "float",
            _ if number.is_signed_integer() => "int",
            _ => "uint",
        };
        Self { buffer: buffer.clone(), kind, item_bytes: number.primitive_width().unwrap() as u8, shape }
    }

    pub fn of_bytes(buffer: &Buffer) -> Self {
        Self::new(buffer, &DataType::UInt8, vec![buffer.len()])
    }

    fn copied_to(&self, py: Python, location: Location) -> PyResult<Self> {
        Ok(Self { buffer: py.detach(|| self.buffer.copy_to(location))?, shape: self.shape.clone(), ..*self })
    }

    fn managed<M: ManagedTensorBase>(&self, flags: DlpackFlags) -> PyResult<Managed<M>> {
        let code = match self.kind {
            "float" => DLDataTypeCode::FLOAT,
            "int" => DLDataTypeCode::INT,
            _ => DLDataTypeCode::UINT,
        };
        let described = Dynamic::compact(self.shape.clone()).initialize_as::<M>(Box::new(self.buffer.clone()));
        let mut tensor = described.map_err(|error| PyBufferError::new_err(error.to_string()))?;
        tensor.set_data(self.export_address() as *mut _).set_device(dlpack_device(self.buffer.location()));
        tensor.set_dtype(DLDataType { code, bits: self.item_bytes * 8, lanes: 1 });
        // SAFETY: the tensor owns the buffer, which holds its shape, and is flagged as copied only if it is a copy.
        unsafe {
            tensor.set_flags_unchecked(flags);
            Ok(tensor.finish())
        }
    }
}

#[pymethods]
impl Tensor {
    #[getter]
    fn device(&self) -> String {
        device_name(self.buffer.location())
    }

    /// The address, or 0 if it is empty. From now on, other libraries' streams may use the memory.
    fn export_address(&self) -> u64 {
        self.buffer.mark_exported();
        if self.shape.contains(&0) { 0 } else { self.buffer.address() }
    }

    fn copy(&self, py: Python) -> PyResult<Self> {
        self.copied_to(py, self.buffer.location())
    }

    fn dlpack_device(&self) -> (u32, i32) {
        let device = dlpack_device(self.buffer.location());
        (device.device_type.0, device.device_id)
    }

    /// The data is finished, so no stream has to wait for it.
    fn dlpack(
        &self,
        py: Python,
        stream: Option<&Bound<PyAny>>,
        max_version: Option<(u32, u32)>,
        device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        let request = ExportRequest::parse(stream, max_version, device, copy)?;
        let own = self.buffer.location();
        let copied = match request.device().filter(|wanted| *wanted != dlpack_device(own)) {
            None => (copy == Some(true)).then(|| self.copied_to(py, own)),
            Some(wanted) if wanted == dlpack_device(None) && copy != Some(false) => Some(self.copied_to(py, None)),
            Some(_) => {
                let message = format!("the tensor is on {}, and only the host can be given a copy", self.device());
                return Err(PyBufferError::new_err(message));
            }
        };
        let copied = copied.transpose()?;
        let flags = if copied.is_some() { DlpackFlags::IS_COPIED } else { DlpackFlags::empty() };
        let tensor = copied.as_ref().unwrap_or(self);
        match request.abi() {
            ExportAbi::Versioned => tensor.managed::<DLManagedTensorVersioned>(flags)?.into_py_any(py),
            ExportAbi::Legacy => tensor.managed::<DLManagedTensor>(flags)?.into_py_any(py),
        }
    }
}
