#include "tensorflow.h"

#include <dlfcn.h>

#ifdef __APPLE__
static const char FRAMEWORK[] = "@rpath/libtensorflow_framework.2.dylib";
#else
static const char FRAMEWORK[] = "libtensorflow_framework.so.2";
#endif

TensorFlow tf;

bool find_tensorflow(void) {
    void *framework = dlopen(FRAMEWORK, RTLD_NOW | RTLD_NOLOAD);
    if (!framework) return false;
#define FIND(result, name, ...)              \
    tf.name = dlsym(framework, "TF_" #name); \
    if (!tf.name) return false;
    TENSORFLOW_FUNCTIONS(FIND)
    return true;
}
