/* The ops of a built-in cell's time loop. kernels/recurrence.py explains their tensors. */
#pragma once
#include "backward.h"
#include "forward.h"

enum { KEPT_WITHOUT_BACKWARD = 2 }; /* The forward pass needs only this step and the one before. */

#define CELL_CONSTANTS "matrices: stage_count * float", "mask: bool", "reset: bool", "keep: float"
#define CELL_ATTRIBUTES "stage_count: int >= 1", "kind: string"

/* Reads what both passes need. */
static Job job_of(Call *call) {
    Shape mask_shape = shape_of(call, "mask", 2);
    enum Kind kind = kind_named(call, text(call, "kind"), strlen(text(call, "kind")));
    Layout layout = LAYOUTS[kind];
    Job job = {
        .kind = kind,
        .steps = mask_shape.sizes[0],
        .rows = mask_shape.sizes[1],
        .units = shape_of(call, "matrices", 2).sizes[0],
        .stage_count = integer(call, "stage_count"),
        .parts = layout.parts,
        .projected_gates = layout.projected_gates,
        .saved_width = layout.saved_width,
        .kept = most(mask_shape.sizes[0], 1),
        .mask = input(call, "mask", mask_shape),
        .reset = input(call, "reset", mask_shape),
    };
    if (layout.stage_count && job.stage_count != layout.stage_count)
        refuse(call, "a cell of the kind %s has %d matrices", layout.name, layout.stage_count);
    int64_t padded_units = whole_blocks(job.units);
    job.keep = optional_input(call, "keep", SHAPE(job.rows, job.units));
    job.carry = scratch_floats(call, padded_units * job.rows * MAX_CARRY);
    job.stages = scratch(call, job.stage_count * sizeof(Stage));
    for (int i = 0; i < job.stage_count; i++) {
        int64_t gates = stage_gates(kind, i);
        job.stages[i] = (Stage){gates};
        job.stages[i].matrix = input_at(call, "matrices", i, SHAPE(job.units, gates * job.units));
        job.stages[i].packed = scratch_floats(call, padded_units * gates * job.units);
    }
    return job;
}

static Shape saved_shape(const Job *job) {
    int64_t per_stage = whole_blocks(job->units) * job->rows * job->saved_width;
    return SHAPE(job->kept, job->stage_count, per_stage);
}

static void run_pass(Call *call, const Job *job, Work *task) {
    int64_t work_per_stage = job->rows * job->stages[0].gates * job->units * job->units;
    int64_t phases = 1 + job->steps * job->stage_count;
    run_phases(threads_for(call, work_per_stage), phases, block_count(job), task, job);
}

static void recurrence(Call *call) {
    Job job = job_of(call);
    if (!integer(call, "save")) job.kept = KEPT_WITHOUT_BACKWARD;
    Shape state_shape = SHAPE(job.rows, job.parts * job.units);
    Shape projected_shape = SHAPE(job.steps, job.rows, job.projected_gates * job.units);
    job.projected = (float *)input(call, "projected", projected_shape);
    job.state = (float *)input(call, "state", state_shape);
    job.start = (float *)input(call, "start", state_shape);
    job.outputs = output(call, "outputs", SHAPE(job.steps, job.rows, job.units));
    job.last = output(call, "last", state_shape);
    job.saved = output(call, "saved", saved_shape(&job));
    Shape operands_shape = SHAPE(least(job.kept, job.steps), job.rows, job.units);
    for (int i = 0; i < job.stage_count; i++) {
        Stage *stage = &job.stages[i];
        stage->bias = optional_input_at(call, "biases", i, SHAPE(stage->gates * job.units));
        stage->inputs = output_at(call, "operands", i, operands_shape);
    }
    run_pass(call, &job, forward_task);
}

static const Op RECURRENCE = {
    "Recurrence",
    recurrence,
    .constants = {CELL_CONSTANTS, "biases: stage_count * float", "projected: float", "state: float",
                  "start: float"},
    .outputs = {"outputs: float", "last: float", "operands: stage_count * float", "saved: float"},
    .attributes = {CELL_ATTRIBUTES, "save: bool"},
};

/* Only a GRU's `d_projected` differs from its first stage's errors. Other cells leave it empty. */
static void recurrence_errors(Call *call) {
    Job job = job_of(call);
    Shape state_shape = SHAPE(job.rows, job.parts * job.units);
    job.state_clip = number(call, "state_clip");
    job.gate_clip = number(call, "gate_clip");
    job.saved = (float *)input(call, "saved", saved_shape(&job));
    if ((uintptr_t)job.saved % sizeof(vec)) refuse(call, "`saved` is not the forward op's own");
    job.outputs = (float *)input(call, "d_outputs", SHAPE(job.steps, job.rows, job.units));
    job.last = (float *)input(call, "d_last", state_shape);
    job.state = output(call, "d_state", state_shape);
    job.start = output(call, "d_start", state_shape);
    job.clamped = scratch(call, block_count(&job) * sizeof(int64_t));
    if (job.kind == GRU || job.kind == GRU_RESET_AFTER) {
        int64_t width = job.projected_gates * job.units;
        job.projected = output(call, "d_projected", SHAPE(job.steps, job.rows, width));
    } else {
        output(call, "d_projected", SHAPE(0));
    }
    for (int i = 0; i < job.stage_count; i++) {
        int64_t width = job.stages[i].gates * job.units;
        job.stages[i].errors = output_at(call, "errors", i, SHAPE(job.steps, job.rows, width));
    }
    run_pass(call, &job, backward_task);
    int64_t *clamped = output(call, "clamped", SCALAR);
    *clamped = 0;
    for (int64_t block = 0; block < block_count(&job); block++) *clamped += job.clamped[block];
}

static const Op RECURRENCE_ERRORS = {
    "RecurrenceErrors",
    recurrence_errors,
    .constants = {CELL_CONSTANTS, "saved: float", "d_outputs: float", "d_last: float"},
    .outputs = {"d_projected: float", "d_state: float", "d_start: float",
                "errors: stage_count * float", "clamped: int64"},
    .attributes = {CELL_ATTRIBUTES, "state_clip: float", "gate_clip: float"},
};
