/* Compiles the kernel for one instruction set. The includer defines OPS, LANES, BLOCK and TILE,
 * and TARGET if the set is not the compiler's default. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "op.h"
#include "team.h"

#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)
#if defined(TARGET) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(TARGET))), apply_to = function))
#elif defined(TARGET)
PRAGMA(GCC target(TARGET))
#endif

#include "adam.h"
#include "additive.h"
#include "affine.h"
#include "attention.h"
#include "dropout.h"
#include "gelu.h"
#include "linear_attention.h"
#include "min_gru.h"
#include "norm.h"
#include "pooled.h"
#include "program.h"
#include "recurrence.h"
#include "rms_norm.h"
#include "rotary.h"
#include "row_adagrad.h"
#include "sample.h"
#include "short_conv.h"
#include "softmax.h"
#include "sparse.h"
#include "swiglu.h"

const Op *const OPS[] = {
    &ADAM_STEP,
    &ADDITIVE_ATTENTION,
    &AFFINE,
    &AFFINE_WEIGHTS,
    &ATTENTION,
    &CROSS_ENTROPY,
    &DROPOUT,
    &DROPOUT_MASK,
    &GELU,
    &LAYER_NORM,
    &LIKELIEST,
    &LINEAR_ATTENTION,
    &MAX_OF_CONVOLUTION,
    &MIN_GRU,
    &PROGRAM,
    &RECURRENCE,
    &RECURRENCE_ERRORS,
    &RMS_NORM,
    &ROTARY,
    &ROW_ADAGRAD_STEP,
    &SAMPLE_CHAIN,
    &SHORT_CONVOLUTION,
    &SPARSE_PRODUCT,
    &SWIGLU,
    NULL,
};

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
