// The library's two exports, and the factory that they make.
#include <cstdio>

#include "provider.h"

#ifdef _WIN32
#define SPARQ_EP_EXPORT extern "C" __declspec(dllexport)
#else
#define SPARQ_EP_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace sparq_ep {
namespace {

OrtStatus* supported_devices(OrtEpFactory* self, const OrtHardwareDevice* const* devices, size_t count,
                             OrtEpDevice** chosen, size_t room, size_t* chosen_count) noexcept {
  *chosen_count = 0;
  return guard([&] {
    for (size_t index = 0; index < count && room > 0 && *chosen_count == 0; index++) {
      if (Ort::ConstHardwareDevice(devices[index]).Type() != OrtHardwareDeviceType_CPU) continue;
      Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(self, devices[index], nullptr, nullptr, chosen));
      *chosen_count = 1;
    }
  });
}

// Tensors stay in the CPU provider's memory, so there are no allocators, transfers or streams.
OrtEpFactory factory() {
  OrtEpFactory made{};
  made.ort_version_supported = kApiVersion;
  made.GetName = [](const OrtEpFactory*) noexcept { return kName; };
  made.GetVendor = [](const OrtEpFactory*) noexcept { return "sparq"; };
  made.GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  made.GetVersion = [](const OrtEpFactory*) noexcept { return sparq_version(); };
  made.GetSupportedDevices = supported_devices;
  made.CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                     const OrtSessionOptions* options, const OrtLogger*,
                     OrtEp** provider) noexcept { return guard([&] { *provider = new Provider(options); }); };
  made.ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); };
  made.CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                            OrtAllocator** allocator) noexcept { return guard([&] { *allocator = nullptr; }); };
  made.ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  made.CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
    return guard([&] { *transfer = nullptr; });
  };
  made.IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return made;
}

}  // namespace

SPARQ_EP_EXPORT OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                             OrtEpFactory** factories, size_t room, size_t* count) {
  *count = 0;
  const OrtApi* api = base->GetApi(kApiVersion);
  if (!api) {
    char message[128];
    std::snprintf(message, sizeof message, "sparq needs ONNX Runtime 1.%u or later, and this is %s", kApiVersion,
                  base->GetVersionString());
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message);
  }
  Ort::InitApi(api);
  std::sscanf(base->GetVersionString(), "%d.%d.%d", &runtime_version[0], &runtime_version[1], &runtime_version[2]);
  return guard([&] {
    require(room > 0, "sparq: the runtime has no room for a factory");
    factories[0] = new OrtEpFactory(factory());
    *count = 1;
  });
}

SPARQ_EP_EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* made) {
  delete made;
  return nullptr;
}

}  // namespace sparq_ep
