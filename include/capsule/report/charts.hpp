// Lines, bars and a timeline as SVG figures. Every text is escaped, so users' names stay text.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/sizes.hpp>
#include <capsule/core/timeline.hpp>

namespace capsule::detail {

inline std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    std::string_view{"<>&\"'"}.find(letter) == std::string_view::npos
        ? escaped += letter
        : escaped += fmt::format("&#{};", static_cast<int>(letter));
  }
  return escaped;
}

namespace svg {

// Okabe and Ito's colours, which stay apart for the colour-blind.
inline constexpr std::array<std::string_view, 4> colours{"#0072b2", "#e69f00", "#009e73", "#cc79a7"};
inline constexpr double left = 62;
inline constexpr double width = 480;
inline constexpr double top = 12;
inline constexpr double height = 190;

inline std::string text(double x, double y, std::string_view anchor, std::string_view words, int tilt = 0) {
  return fmt::format(R"svg(<text transform="translate({:.1f} {:.1f}) rotate({})" text-anchor="{}">{}</text>)svg", x, y,
                     tilt, anchor, html_text(words));
}

inline std::string box(double x, double y, double across, double down, std::string_view colour,
                       std::string_view tip = {}) {
  return fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.2f}" height="{:.1f}" fill="{}">{}</rect>)", x, y, across,
                     down, colour, tip.empty() ? "" : "<title>" + html_text(tip) + "</title>");
}

inline std::string figure(std::string_view title, std::string_view legend, std::string_view axis, std::string_view body,
                          bool tall = false) {
  const double bottom = top + height + (tall ? 90 : 42);
  return fmt::format(
      R"(<figure><figcaption>{0}{1}</figcaption><svg viewBox="0 0 560 {2}" role="img" aria-label="{0}">{3}{4}</svg></figure>)"
      "\n",
      html_text(title), legend, bottom, body, text(left + width / 2, bottom - 5, "middle", axis));
}

}  // namespace svg

class Chart {
 public:
  struct Series {
    std::string name;
    std::vector<double> values{};  // NaN leaves a gap.
  };

  Chart(std::string title, std::string axis, std::vector<Series> named, bool from_zero = false)
      : series{std::move(named)}, title_{std::move(title)}, axis_{std::move(axis)}, low_{from_zero ? 0 : infinity} {}

  /// Values beyond the series are ignored.
  void add(std::string name, std::initializer_list<double> values, std::string_view remark = {}) {
    tips_.push_back(fmt::format("{}{}{}", name, remark.empty() ? "" : ", ", remark));
    names_.push_back(std::move(name));
    for (std::size_t i = 0; i < series.size(); ++i) {
      const double value = series[i].values.emplace_back(values.begin()[i]);
      if (!std::isfinite(value)) continue;
      low_ = std::min(low_, value);
      high_ = std::max(high_, value);
    }
  }

  [[nodiscard]] std::size_t size() const { return names_.size(); }

  [[nodiscard]] std::string lines() const {
    std::string body;
    for (std::size_t s = 0; s < series.size(); ++s) {
      std::string points;
      for (std::size_t i = 0; i < size(); ++i) {
        if (!std::isfinite(series[s].values[i])) continue;
        points += fmt::format("{:.1f},{:.1f} ", x(i), y(series[s].values[i]));
        if (size() <= 40)
          body += svg::box(x(i) - 2.5, y(series[s].values[i]) - 2.5, 5, 5, svg::colours.at(s), tip(s, i));
      }
      body += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="2"/>)", points,
                          svg::colours.at(s));
    }
    return framed(body, divide_up(size(), 10));
  }

  [[nodiscard]] std::string bars() const {
    std::string body;
    const double each = 0.8 * svg::width / static_cast<double>(std::max<std::size_t>(size(), 4) * series.size());
    for (std::size_t s = 0; s < series.size(); ++s) {
      for (std::size_t i = 0; i < size(); ++i) {
        const double value = series[s].values[i];
        const double place = static_cast<double>(s) - static_cast<double>(series.size()) / 2;
        if (std::isfinite(value))
          body += svg::box(x(i) + place * each, y(value), each, y(0) - y(value), svg::colours.at(s), tip(s, i));
      }
    }
    return framed(body, 1);
  }

  std::vector<Series> series;

 private:
  static constexpr double infinity = std::numeric_limits<double>::infinity();

  /// Between grid lines: 1, 2 or 5 times a power of ten.
  [[nodiscard]] double tick() const {
    const double rough = (high_ > low_ ? high_ - low_ : std::max(std::abs(high_), 1.0)) / 5;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    return power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
  }
  [[nodiscard]] double first_tick() const { return std::floor(low_ / tick()); }
  [[nodiscard]] double ticks() const { return std::max(std::ceil(high_ / tick()) - first_tick(), 1.0); }

  [[nodiscard]] double x(std::size_t i) const {
    return svg::left + svg::width * (static_cast<double>(i) + 0.5) / static_cast<double>(size());
  }
  [[nodiscard]] double y(double value) const {
    return svg::top + svg::height * (1 - (value / tick() - first_tick()) / ticks());
  }
  [[nodiscard]] std::string tip(std::size_t s, std::size_t i) const {
    return fmt::format("{}: {:.4g}", tips_[i], series[s].values[i]);
  }

  /// Cut between characters, not inside one.
  static std::string shortened(const std::string& name) {
    std::size_t end = std::min<std::size_t>(name.size(), 16);
    while (end < name.size() && static_cast<unsigned char>(name[end]) >> 6U == 2) ++end;
    return end < name.size() ? name.substr(0, end) + "\u2026" : name;
  }

  [[nodiscard]] std::string framed(std::string_view body, std::size_t label_step) const {
    if (high_ == -infinity) return {};
    std::string frame;
    for (int line = 0; line <= ticks(); ++line) {
      const double value = (first_tick() + line) * tick();
      frame += svg::box(svg::left, y(value), svg::width, 1, "#dde1e8") +
               svg::text(svg::left - 8, y(value) + 4, "end", fmt::format("{:.6g}", value));
    }
    const std::size_t longest = std::ranges::max(names_, {}, &std::string::size).size();
    const bool tilted = longest * size() > 60 * label_step;
    for (std::size_t i = 0; i < size(); i += label_step) {
      frame += svg::text(x(i), svg::top + svg::height + 16, tilted ? "end" : "middle", shortened(names_[i]),
                         tilted ? -45 : 0);
    }
    std::string legend;
    for (std::size_t s = 0; s < series.size() && series.size() > 1; ++s) {
      legend += fmt::format(R"( <span><b style="color:{}">&#9632;</b> {}</span>)", svg::colours.at(s),
                            html_text(series[s].name));
    }
    return svg::figure(title_, legend, axis_, frame + std::string{body}, tilted && longest > 3);
  }

  std::string title_;
  std::string axis_;
  std::vector<std::string> names_;
  std::vector<std::string> tips_;
  double low_;
  double high_ = -infinity;
};

/// On a GPU, a span is the time that the host took to queue its work.
inline std::string timeline_chart(std::span<const Timeline::Span> spans) {
  if (spans.empty()) return {};
  const double begin = std::ranges::min(spans, {}, &Timeline::Span::begin).begin;
  const double length = std::max(std::ranges::max(spans, {}, &Timeline::Span::end).end - begin, 1e-6);
  constexpr double lane = svg::height / Timeline::names.size();
  std::string body;
  for (std::size_t work = 0; work < Timeline::names.size(); ++work) {
    const double top = svg::top + lane * static_cast<double>(work);
    body += svg::box(svg::left, top + 6, svg::width, lane - 12, "#f1f3f7") +
            svg::text(svg::left - 6, top + lane / 2 + 4, "end", Timeline::names.at(work));
    for (const Timeline::Span& span : spans) {
      if (static_cast<std::size_t>(span.work) != work) continue;
      body += svg::box(svg::left + svg::width * (span.begin - begin) / length, top + 6,
                       std::max(svg::width * (span.end - span.begin) / length, 0.1), lane - 12, svg::colours.at(work));
    }
  }
  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0})
    body += svg::text(svg::left + svg::width * share, svg::top + svg::height + 16, "middle",
                      fmt::format("{:.3g}", share * length));
  return svg::figure("When each stage works, as training begins", "", "seconds", body);
}

}  // namespace capsule::detail
