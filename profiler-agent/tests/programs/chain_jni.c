// The native methods of Chain.java.
//
// build: include=$(dirname $(realpath $(command -v ${JAVAC:-javac})))/../include
// build: $CC -shared -fPIC -I$include -I$include/linux $SRC -o chain_jni

#include "burn.h"

#include <jni.h>

JNIEXPORT jlong Java_Chain_cpuMicros(JNIEnv *env, jclass class) { return cpu_micros(); }

JNIEXPORT void Java_Chain_burn(JNIEnv *env, jclass class) { SPIN(20000); }

JNIEXPORT void Java_Chain_callBack(JNIEnv *env, jclass class, jobject task) {
  static jmethodID run;
  if (!run) run = (*env)->GetMethodID(env, (*env)->FindClass(env, "java/lang/Runnable"), "run", "()V");
  if (task) (*env)->CallVoidMethod(env, task, run);
  KEEP;
}
