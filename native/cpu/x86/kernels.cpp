// One set of kernels. CMakeLists.txt builds it with KERNEL_SET, KERNEL_LANES, KERNEL_VNNI and KERNEL_BF16.
#include "cpu/kernels.h"

#include "cpu/x86/attention.h"
#include "cpu/x86/convolution.h"
#include "cpu/x86/float_product.h"
#include "cpu/x86/panel_product.h"
#include "cpu/x86/rows.h"
#include "cpu/x86/state_matrices.h"

namespace plateau {

extern const CpuKernels KERNEL_SET{
    .name = KERNEL_NAME,
    .prepare_inputs = prepare_inputs,
    .multiply_panels = multiply_panels,
    .tile_panels = kTilePanels,
    .read_row = read_row,
    .multiply_floats = multiply_floats,
    .attend = attend,
    .attend_together = attend_together,
    .convolve = convolve,
    .advance_delta_net = advance_delta_net,
    .scan = scan,
    .rms_norm = rms_norm,
    .layer_norm = layer_norm,
    .rotate = rotate,
    .to_halves = to_halves,
    .gelu = gelu,
};

}  // namespace plateau
