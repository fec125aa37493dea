// One workload's race: a family enters contestants, each is verified, then they take turns under the clock.
#pragma once

#include <sparq.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data.h"
#include "library.h"

using Modes = std::set<std::string>;

// A line of a workload file.
struct Workload {
    std::string family, name, arguments;

    std::string text(const std::string& key, const std::optional<std::string>& absent = {}) const;
    std::string choice(const std::string& key, const std::set<std::string>& allowed) const;
    int integer(const std::string& key) const { return std::stoi(text(key)); }
    int integer(const std::string& key, int absent) const { return std::stoi(text(key, std::to_string(absent))); }
    double zeros() const { return std::stod(text("zeros", "0")); }
};

// A way to run our library. The first variant of a race is scored; any others stand in for the peers.
struct Variant {
    std::string name;
    int threads;
    sparq_strategy strategy;
    const SharedLibrary* library;
};

// Makes the given number of calls. The loop sits inside so that no indirect call is timed with a tiny product.
using Repeat = std::function<void(int64_t)>;

struct Contestant {
    std::string name;
    Modes modes;
    bool scored;  // the contestant whose ratios are reported
    bool exact;
    Repeat repeat;
    double seconds = INFINITY;
};

// Sets the `seconds` of each contestant: its fastest call within about `budget` seconds of turns.
void take_turns(std::vector<Contestant>& contestants, double budget);

// What a family counts for a workload's rate.
struct Work {
    double operations;  // two per multiply-add
    bool integer;
    double weights = 0;      // zeros included, or the bytes of blocks, for the slice and create modes
    std::string group = "";  // rows that share one get a mean of their own
};

class Race {
public:
    // An empty `modes` admits every mode.
    Race(std::vector<Variant> variants, Modes modes) : variants_(variants), modes_(modes) {}

    // `prepare(variant)` does what the mode leaves untimed, and returns the call to time.
    template <class Checked, class Prepare>
    void ours(const std::string& mode, const Checked& output, Prepare prepare) {
        const auto enter_variant = [&](const Variant& variant) {
            sparq_library = variant.library;
            enter(variant.name, {mode}, &variant, output, [&] { return prepare(variant); });
        };
        std::ranges::for_each(variants_, enter_variant);
        if (has_peers() && mode == dense_peer_mode_)
            enter_variant({"sparq-dense", 1, SPARQ_STRATEGY_DENSE, variants_.front().library});
    }

    void count_dense_engine_as_peer(const std::string& mode) { dense_peer_mode_ = mode; }

    // For a mode that runs only on request.
    bool names_mode(const std::string& mode) const { return modes_.contains(mode); }

    // Returns false if the peer gave a wrong output. `prepare()` throws for a workload that the peer cannot run.
    template <class Checked, class Prepare>
    bool peer(const std::string& name, const Modes& modes, const Checked& output, Prepare prepare) {
        return !has_peers() || enter(name, modes, nullptr, output, prepare);
    }

    std::vector<Contestant> contestants;
    std::map<std::string, std::string> notes;  // by mode
    bool failed = false;                       // our library refused a call or gave a wrong output

private:
    bool has_peers() const { return variants_.size() == 1; }

    template <class Checked, class Prepare>
    bool enter(const std::string& name, const Modes& modes, const Variant* ours, const Checked& output,
               Prepare prepare) {
        const auto repeater = [&]() -> Repeat {
            return [call = prepare()](int64_t calls) {
                while (calls--) call();
            };
        };
        return verify(name, modes, ours, repeater, [&](const Repeat& repeat) {
            output.reset();
            repeat(1);
            return output.errors(ours);
        });
    }
    bool verify(const std::string& name, Modes modes, const Variant* ours, const std::function<Repeat()>& prepare,
                const std::function<int64_t(const Repeat&)>& count_errors);

    std::vector<Variant> variants_;
    Modes modes_;
    std::string dense_peer_mode_;
};

// The families. Each enters its contestants for one workload.
using Family = Work(const Workload&, Race&);
Family spmdm, qgemm, sgemm, gemv, csc, sparseconv, qconv, sconv, pruned, blocks, feature, templates, attention;
