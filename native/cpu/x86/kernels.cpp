// One set of kernels. CMakeLists.txt builds it with KERNEL_SET, KERNEL_LANES and KERNEL_VNNI.
#include "cpu/kernels.h"

#include "cpu/x86/attention.h"
#include "cpu/x86/float_panel_product.h"
#include "cpu/x86/float_product.h"
#include "cpu/x86/panel_product.h"
#include "cpu/x86/quantize.h"
#include "cpu/x86/rows.h"

namespace plateau {

extern const CpuKernels KERNEL_SET{
    KERNEL_NAME, quantize, multiply_panels, multiply_floats, multiply_float_panel,
    attend,      rms_norm, layer_norm,      rotate,          to_halves,
    gelu};

}  // namespace plateau
