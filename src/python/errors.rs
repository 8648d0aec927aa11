//! The exception for each kind of error.

use std::sync::Arc;

use pyo3::exceptions::{PyKeyError, PyKeyboardInterrupt, PyOSError, PyTypeError, PyValueError};
use pyo3::{PyErr, Python, import_exception};

use crate::error::Error;

import_exception!(warpquet._errors, CorruptFileError);
import_exception!(warpquet._errors, UnsupportedError);
import_exception!(warpquet._errors, LimitError);
import_exception!(warpquet._errors, SchemaError);
import_exception!(warpquet._errors, OutOfMemoryError);
import_exception!(warpquet._errors, DeviceError);

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Foreign(Arc::new(error))
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Corrupt(message) => CorruptFileError::new_err(message),
            Error::Unsupported(message) => UnsupportedError::new_err(message),
            Error::Limit(message) => LimitError::new_err(message),
            Error::Schema(message) => SchemaError::new_err(message),
            Error::OutOfMemory(message) => OutOfMemoryError::new_err(message),
            Error::Device(message) => DeviceError::new_err(message),
            Error::Argument(message) => PyValueError::new_err(message),
            Error::UnknownName(message) => PyKeyError::new_err(message),
            Error::WrongType(message) => PyTypeError::new_err(message),
            Error::Cancelled => PyKeyboardInterrupt::new_err(()),
            Error::Foreign(cause) => match cause.downcast_ref::<PyErr>() {
                Some(raised) => Python::attach(|py| raised.clone_ref(py)),
                None => PyOSError::new_err(cause.to_string()),
            },
            // Python picks the subclass by the number.
            Error::Io { path, cause } => {
                let message = cause.to_string();
                let text = message.split(" (os error").next().unwrap_or_default().to_owned();
                PyOSError::new_err((cause.raw_os_error().unwrap_or(libc::EINVAL), text, path.into_os_string()))
            }
        }
    }
}
