#include "race.h"

#include <chrono>
#include <cstdio>
#include <sstream>
#include <stdexcept>

std::string Workload::text(const std::string& key, const std::optional<std::string>& absent) const {
    std::istringstream words(arguments);
    for (std::string word; words >> word;)
        if (word.starts_with(key + "=")) return word.substr(key.size() + 1);
    if (!absent) throw std::runtime_error(family + " " + name + " has no argument " + key);
    return *absent;
}

std::string Workload::choice(const std::string& key, const std::set<std::string>& allowed) const {
    const std::string value = text(key);
    if (!allowed.contains(value)) throw std::runtime_error(family + " " + name + " cannot have " + key + "=" + value);
    return value;
}

bool Race::verify(const std::string& name, Modes modes, const Variant* ours, const std::function<Repeat()>& prepare,
                  const std::function<int64_t(const Repeat&)>& count_errors) {
    if (!modes_.empty()) std::erase_if(modes, [&](const std::string& mode) { return !modes_.contains(mode); });
    if (modes.empty()) return true;
    try {
        const Repeat repeat = prepare();
        const int64_t errors = count_errors(repeat);
        if (ours && errors) throw std::runtime_error(std::to_string(errors) + " wrong outputs");
        contestants.push_back({name, modes, ours == &variants_.front(), errors == 0, repeat});
        return errors == 0;
    } catch (const std::exception& error) {
        failed |= ours != nullptr;
        std::fprintf(stderr, "%s %s (%s): %s\n", ours ? "FAILED:" : "left out:", name.c_str(), modes.begin()->c_str(),
                     error.what());
        return true;
    }
}

void take_turns(std::vector<Contestant>& contestants, double budget) {
    constexpr double batch_seconds = 100e-6, turn_seconds = 2e-3, cache_refill_matters = 20e-3;
    std::vector<double> spent(contestants.size());
    const auto turn = [&](size_t index) {
        Contestant& contestant = contestants[index];
        double elapsed = 0;
        // The first batch of a turn finds the caches cold, so a second one follows unless the call is long.
        for (int batch = 0; elapsed < (batch < 2 ? cache_refill_matters : turn_seconds); batch++) {
            const int64_t calls = 1 + int64_t(batch_seconds / contestant.seconds);
            const auto start = std::chrono::steady_clock::now();
            contestant.repeat(calls);
            const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
            contestant.seconds = std::min(contestant.seconds, seconds / calls);
            elapsed += seconds;
        }
        spent[index] += elapsed;
    };
    // The turn goes to whoever has had least time, so that a slow peer cannot use up the budget.
    while (!spent.empty()) {
        const auto next = std::min_element(spent.begin(), spent.end());
        if (*next > budget / spent.size()) return;
        turn(next - spent.begin());
    }
}
