// Runs a model of one f32 input with the plug-in, on ones: session PLUGIN MODEL
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <string>
#include <unordered_map>

#ifdef _WIN32
// Narrow arguments would lose letters outside the code page. MinGW needs -municode for this.
int wmain(int count, wchar_t** arguments) try {
#else
int main(int count, char** arguments) try {
#endif
  if (count != 3) throw std::invalid_argument("usage: session PLUGIN MODEL");
  Ort::Env environment;
  environment.RegisterExecutionProviderLibrary("sparq", std::filesystem::absolute(arguments[1]).native());

  Ort::SessionOptions options;
  const auto add = [&](const std::string& provider, const std::unordered_map<std::string, std::string>& settings) {
    for (const Ort::ConstEpDevice& device : environment.GetEpDevices()) {
      if (device.EpName() == provider) options.AppendExecutionProvider_V2(environment, {device}, settings);
    }
  };
  add("SparqExecutionProvider", {{"quantize", "int8"}});
  // Unless the stock provider is named too, the runtime warns of every node that is left to it.
  add("CPUExecutionProvider", {});
  Ort::Session session(environment, std::filesystem::path(arguments[2]).c_str(), options);

  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::replace(shape.begin(), shape.end(), -1, 1);
  Ort::Value input = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  std::fill_n(input.GetTensorMutableData<float>(), input.GetTensorTypeAndShapeInfo().GetElementCount(), 1.f);
  Ort::IoBinding binding(session);
  binding.BindInput(session.GetInputNames().at(0).c_str(), input);
  binding.BindOutput(session.GetOutputNames().at(0).c_str(), input.GetTensorMemoryInfo());
  session.Run({}, binding);
  std::cout << binding.GetOutputValues().at(0).GetTensorData<float>()[0] << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
