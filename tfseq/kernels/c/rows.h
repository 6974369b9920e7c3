/* A gradient that an optimizer applies in place: of a whole variable, or of some of its rows. */
#pragma once
#include "routine.h"

typedef struct {
    Shape shape;
    const float *values;
    int64_t rows, width;
    const int64_t *ids; /* The variable's row for each of these, each at most once; or NULL. */
} Gradient;

/* Reads the inputs `gradient` and `ids`, for a variable of this shape. */
static Gradient gradient_for(Call *call, Shape shape) {
    Gradient gradient = {shape, .rows = shape.rank ? shape.sizes[0] : 1};
    gradient.width = most(element_count(shape) / most(gradient.rows, 1), 1);
    if (is_given(call, "ids")) {
        if (shape.rank == 0) refuse(call, "a scalar has no rows");
        gradient.rows = last_size(shape_of(call, "ids", 1));
        gradient.ids = input(call, "ids", SHAPE(gradient.rows));
        gradient.shape.sizes[0] = gradient.rows;
        for (int64_t i = 0; i < gradient.rows; i++)
            if (gradient.ids[i] < 0 || gradient.ids[i] >= shape.sizes[0])
                refuse(call, "the id %" PRId64 " lies outside the %" PRId64 " rows", gradient.ids[i],
                       shape.sizes[0]);
    }
    gradient.values = input(call, "gradient", gradient.shape);
    return gradient;
}

INLINE int64_t variable_row(const Gradient *gradient, int64_t row) {
    return gradient->ids ? gradient->ids[row] : row;
}
