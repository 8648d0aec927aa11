// Compiles one file of kernels for the host. Helpers of different files may share a name.
#include "intrinsics.h"

namespace KERNEL_NAMESPACE {
#include KERNEL_FILE
}
