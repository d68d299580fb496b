#include "module.h"

#include <cxxabi.h>
#include <unistd.h>

#include <exception>

namespace brinco::python {

void without_gil(const std::function<void()>& work) {
  PyThreadState* const state = PyEval_SaveThread();
  std::exception_ptr thrown;
  try {
    work();
  } catch (...) {
    thrown = std::current_exception();
  }
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind&) {
    // An exiting Python ends this thread by unwinding it, but our callers' destructors need the GIL. Block forever.
    for (;;) ::pause();
  }
  if (thrown) std::rethrow_exception(thrown);
}

void wait_until(const std::function<bool()>& wait) {
  for (bool done = false;;) {
    without_gil([&] { done = wait(); });
    if (done) return;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

nb::str to_str(std::string_view text) {
  PyObject* const decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

void require_process(pid_t process) {
  if (::getpid() == process) return;
  throw Error("an engine does not survive a fork; load it in this process, or use the \"spawn\" start method");
}

namespace {

class BadArgument : public Error {
 public:
  using Error::Error;
};

void translate(const std::exception_ptr& thrown, void* error_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const bool argument =
        dynamic_cast<const InvalidArgument*>(&error) != nullptr || dynamic_cast<const BadArgument*>(&error) != nullptr;
    PyErr_SetObject(argument ? PyExc_ValueError : static_cast<PyObject*>(error_type), to_str(error.what()).ptr());
  }
}

}  // namespace

void as_argument(const std::function<void()>& work) {
  try {
    without_gil(work);
  } catch (const Error& error) {
    throw BadArgument(error.what());
  }
}

}  // namespace brinco::python

// NOLINTNEXTLINE(performance-unnecessary-value-param)
NB_MODULE(_native, module) {
  using namespace brinco::python;
  nb::set_leak_warnings(false);  // A daemon thread may rightly hold an engine to the end.
  PyObject* const error = PyErr_NewExceptionWithDoc(
      "brinco.Error", "A failure that is no wrong argument, such as a damaged model.", PyExc_RuntimeError, nullptr);
  if (error == nullptr) throw nb::python_error();
  module.attr("Error") = nb::handle(error);
  nb::register_exception_translator(translate, error);
  module.attr("version") = brinco::version();
  bind_engine(module);
  bind_service(module);
  bind_stream(module);
}
