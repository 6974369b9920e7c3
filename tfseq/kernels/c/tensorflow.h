/* The part of TensorFlow's C API that the ops use.
 *
 * The functions are looked up in the TensorFlow that is running. So the build needs none of its
 * headers or libraries, and one binary serves all versions. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct TF_Status TF_Status;
typedef struct TF_Tensor TF_Tensor;
typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
typedef struct TF_KernelBuilder TF_KernelBuilder;
typedef struct TF_OpKernelConstruction TF_OpKernelConstruction;
typedef struct TF_OpKernelContext TF_OpKernelContext;

enum TF_Code { TF_OK = 0, TF_INVALID_ARGUMENT = 3, TF_RESOURCE_EXHAUSTED = 8 };
enum TF_DataType { TF_FLOAT = 1 };

typedef void ShapeFunction(TF_ShapeInferenceContext *, TF_Status *);
typedef void CopyFunction(TF_OpKernelContext *, TF_Tensor *from, TF_Tensor *to);

/* Each entry has a function's result, its name without "TF_", and its parameters. */
#define TENSORFLOW_FUNCTIONS(F)                                                                    \
    F(TF_Status *, NewStatus, void)                                                                \
    F(void, DeleteStatus, TF_Status *)                                                             \
    F(void, SetStatus, TF_Status *, int code, const char *message)                                 \
    F(int, GetCode, const TF_Status *)                                                             \
    F(void, DeleteTensor, TF_Tensor *)                                                             \
    F(void *, TensorData, const TF_Tensor *)                                                       \
    F(size_t, TensorByteSize, const TF_Tensor *)                                                   \
    F(int, TensorType, const TF_Tensor *)                                                          \
    F(int, NumDims, const TF_Tensor *)                                                             \
    F(int64_t, Dim, const TF_Tensor *, int axis)                                                   \
    F(size_t, DataTypeSize, int type)                                                              \
    F(TF_OpDefinitionBuilder *, NewOpDefinitionBuilder, const char *name)                          \
    F(void, OpDefinitionBuilderAddInput, TF_OpDefinitionBuilder *, const char *spec)               \
    F(void, OpDefinitionBuilderAddOutput, TF_OpDefinitionBuilder *, const char *spec)              \
    F(void, OpDefinitionBuilderAddAttr, TF_OpDefinitionBuilder *, const char *spec)                \
    F(void, OpDefinitionBuilderSetShapeInferenceFunction, TF_OpDefinitionBuilder *,                \
      ShapeFunction *)                                                                             \
    F(void, ShapeInferenceContextSetUnknownShape, TF_ShapeInferenceContext *, TF_Status *)         \
    F(void, RegisterOpDefinition, TF_OpDefinitionBuilder *, TF_Status *)                           \
    F(TF_KernelBuilder *, NewKernelBuilder, const char *op, const char *device,                    \
      void *(*create)(TF_OpKernelConstruction *), void (*compute)(void *, TF_OpKernelContext *),   \
      void (*destroy)(void *))                                                                     \
    F(void, RegisterKernelBuilder, const char *name, TF_KernelBuilder *, TF_Status *)              \
    F(void, OpKernelConstruction_GetAttrInt64, TF_OpKernelConstruction *, const char *name,        \
      int64_t *, TF_Status *)                                                                      \
    F(void, OpKernelConstruction_GetAttrFloat, TF_OpKernelConstruction *, const char *name,        \
      float *, TF_Status *)                                                                        \
    F(void, OpKernelConstruction_GetAttrBool, TF_OpKernelConstruction *, const char *name,         \
      unsigned char *, TF_Status *)                                                                \
    F(void, OpKernelConstruction_GetAttrString, TF_OpKernelConstruction *, const char *name,       \
      char *, size_t max_length, TF_Status *)                                                      \
    F(void, OpKernelConstruction_GetAttrSize, TF_OpKernelConstruction *, const char *name,         \
      int32_t *list_size, int32_t *total_size, TF_Status *)                                        \
    F(void, OpKernelConstruction_Failure, TF_OpKernelConstruction *, TF_Status *)                  \
    F(void, GetInput, TF_OpKernelContext *, int index, TF_Tensor **, TF_Status *)                  \
    F(void, GetInputTensorFromVariable, TF_OpKernelContext *, int index, bool lock_held,           \
      bool is_variant, bool sparse, CopyFunction *, TF_Tensor **, TF_Status *)                     \
    F(int, ExpectedOutputDataType, TF_OpKernelContext *, int index)                                \
    F(TF_Tensor *, AllocateOutput, TF_OpKernelContext *, int index, int type,                      \
      const int64_t *sizes, int rank, size_t bytes, TF_Status *)                                   \
    F(void, OpKernelContext_Failure, TF_OpKernelContext *, TF_Status *)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct {
    TENSORFLOW_FUNCTIONS(DECLARE)
} TensorFlow;
#undef DECLARE

#pragma GCC visibility push(hidden)

extern TensorFlow tf;

/* Fills `tf`, and says whether all functions were found. */
bool find_tensorflow(void);

#pragma GCC visibility pop
