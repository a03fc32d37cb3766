// Everyday plotting code, and what its `chart` must hold.

/** What the cases' code starts from. */
export const CHART_SET_UP = `
import matplotlib.pyplot as plt, numpy as np, pandas as pd, seaborn as sns
df = pd.DataFrame({"day": ["Mon", "Tue"] * 2, "shop": list("aabb"), "n": [1, 2] * 2, "sold": [1, 2, 3, 4]})
wide = df.pivot(index="day", columns="shop", values="sold")
five = [1, 2, 3, 4, 50]
many = pd.DataFrame({"day": "Mon", "shop": ["a"] * 5 + ["b"] * 5, "sold": five * 2})
dated = lambda freq: pd.Series([1, 2, 3], pd.date_range("2030-01-04", periods=3, freq=freq), name="s")`;

type Point = (string | number | null)[];
const series = (label: string, ...points: Point[]) => ({ label, points });
const bars = (group: string, values: Record<string, number | null>) =>
  Object.entries(values).map(([label, value]) => ({ label, group, value }));
const box = (label: string) => {
  const quartiles = { first_quartile: 2, median: 3, third_quartile: 4 };
  return { label, min: 1, ...quartiles, max: 4, outliers: [50] };
};
const chart = (type: string, elements: object[], more = {}) => ({ type, elements, ...more });
const onDays = (...days: string[]) =>
  chart('line', [series('s', ...days.map((day, i) => [`2030-${day}T00:00:00Z`, i + 1]))], {
    x_scale: 'datetime',
  });

const SHOP_BARS = [...bars('a', { Mon: 1, Tue: 2 }), ...bars('b', { Mon: 3, Tue: 4 })];
const shops = (x1: string | number, x2: string | number) => [
  series('a', [x1, 1], [x2, 2]),
  series('b', [x1, 3], [x2, 4]),
];
const RISING = [series('a', [1, 1], [2, 2])];
const UNKNOWN = chart('unknown', []);

/** The keys that each chart must have. A list stands for the plots of a superchart. */
export const CHARTS: Record<string, object | object[] | null> = {
  'wide.plot.bar(stacked=True)': chart('bar', SHOP_BARS),
  'wide.plot.barh(xlabel="Sold (kg)", ylabel="Day")': chart('bar', SHOP_BARS, {
    x_label: 'Day',
    y_unit: 'kg',
  }),
  'wide.plot.bar(subplots=True)': [
    chart('bar', SHOP_BARS.slice(0, 2)),
    chart('bar', SHOP_BARS.slice(2)),
  ],
  'sns.barplot(df, x="day", y="sold", hue="shop")': chart('bar', SHOP_BARS),
  'plt.bar([-3, 17], [1, 2], 6); plt.bar([3, 23], [3, 4], 6); plt.xticks([0, 20], ["Mon", "Tue"]); plt.legend(["a", "b"])':
    chart('bar', SHOP_BARS),
  'plt.bar([2029.8, 2030.8], [1, 2], 0.4, label="a"); plt.bar([2030.2, 2031.2], [3, 4], 0.4, label="b")':
    chart('bar', [...bars('a', { 2030: 1, 2031: 2 }), ...bars('b', { 2030: 3, 2031: 4 })]),
  'plt.bar(["a", "b", "c"], [1, np.nan, -3]); plt.xticks(["a"])': chart(
    'bar',
    bars('Group 0', { a: 1, b: null, c: -3 }),
  ),
  'plt.bar(pd.to_datetime(["2030-01-04 07:10"]), [1], 0.013)': chart(
    'bar',
    bars('Group 0', { '2030-01-04T07:10:00Z': 1 }),
  ),
  'plt.hist([0, 1, 3], [0, 2, 4], label="h"); plt.xticks([0, 2, 4], ["$0", "$2", "$4"]); plt.axvline(1)':
    chart('bar', bars('h', { 1: 2, 3: 1 })),
  'sns.histplot(df, x="sold", hue="shop", bins=[0, 2, 4])': chart('bar', [
    ...bars('b', { 1: 0, 3: 2 }),
    ...bars('a', { 1: 1, 3: 1 }),
  ]),

  'plt.pie([1, 3], autopct="%d", shadow=True); plt.legend(plt.gca().patches[::2], ["a", "b"])':
    chart('pie', [
      { label: 'a', angle: 90, radius: 1 },
      { label: 'b', angle: 270, radius: 1 },
    ]),

  'many.boxplot("sold", by="shop")': chart('box_and_whisker', [box('a'), box('b')]),
  'sns.boxplot(many, x="sold", y="shop", showmeans=True, meanprops={"marker": "o"})': chart(
    'box_and_whisker',
    [box('a'), box('b')],
    { x_label: 'shop' },
  ),
  'sns.boxplot(many, x="day", y="sold", hue="shop")': chart('box_and_whisker', [
    box('Mon (a)'),
    box('Mon (b)'),
  ]),
  'plt.boxplot([7, 7])': chart('box_and_whisker', [
    { label: '1', min: 7, first_quartile: 7, median: 7, third_quartile: 7, max: 7, outliers: [] },
  ]),

  'wide.plot()': chart('line', shops('Mon', 'Tue'), { x_scale: 'categorical' }),
  'wide.plot.area()': chart('line', shops('Mon', 'Tue')),
  'sns.lineplot(df, x="n", y="sold", hue="shop", style="shop")': chart('line', shops(1, 2)),
  'sns.pointplot(pd.concat([df, df]), x="day", y="sold", hue="shop", capsize=0.1)': chart(
    'line',
    shops('Mon', 'Tue'),
  ),
  'plt.plot([1, 2], [[1, 3], [2, 4]]); plt.legend(["a", "b"])': chart('line', shops(1, 2)),
  'pd.Series([1, None, np.inf]).plot()': chart('line', [
    series('Line 0', [0, 1], [1, null], [2, null]),
  ]),
  'plt.plot([1, 2], [1, 2]); plt.axhline(1, label="mean"); plt.legend()': chart('line', [
    series('Line 0', [1, 1], [2, 2]),
  ]),
  'plt.errorbar([1, 2], [1, 2], 0.1, capsize=3, label="a")': chart('line', RISING),
  'plt.stem([1, 2], [1, 2], label="a")': chart('line', RISING),
  'plt.loglog([1, 2], [1, 2], label="a"); plt.scatter(2, 2); plt.xlabel("时间（秒）")': chart(
    'line',
    RISING,
    { x_scale: 'log', y_scale: 'log', x_unit: '秒' },
  ),
  'pd.Series([1, 2], pd.timedelta_range("1h", periods=2, freq="h")).plot()': chart('line', [
    series('Line 0', ['0 days 01:00:00', 1], ['0 days 02:00:00', 2]),
  ]),
  'dated("B").plot()': onDays('01-04', '01-07', '01-08'),
  'dated("W").plot()': onDays('01-06', '01-13', '01-20'),
  'dated("MS").plot()': onDays('02-01', '03-01', '04-01'),
  'dated("ME").plot()': onDays('01-31', '02-28', '03-31'),
  'dated("D").tz_localize("UTC").tz_convert("Asia/Tokyo").plot()': onDays(
    '01-04',
    '01-05',
    '01-06',
  ),
  'pd.Series(range(26), list("abcdefghijklmnopqrstuvwxyz")).plot()': chart('line', [
    series('Line 0', ...[...'abcdefghijklmnopqrstuvwxyz'].map((letter, i) => [letter, i])),
  ]),
  'plt.plot([[1, 3], [2, 4]], label=["a", "b"]); plt.xticks([0, 1], ["Mon", "Tue"])': chart(
    'line',
    shops('Mon', 'Tue'),
  ),
  'plt.plot(dated("D").tz_localize("UTC").tz_convert("Asia/Tokyo"), label="s")': onDays(
    '01-04',
    '01-05',
    '01-06',
  ),

  'sns.scatterplot(df, x="n", y="sold", hue="shop")': chart('scatter', shops(1, 2)),
  'sns.stripplot(df[:1], x="day", y="sold")': chart('scatter', [series('Group 0', ['Mon', 1])]),
  'sns.regplot(df[1:], x="n", y="sold", ci=None)': chart('scatter', [
    series('Group 0', [2, 2], [1, 3], [2, 4]),
  ]),
  'plt.colorbar(plt.scatter([1, 2], [1, np.nan], c=[0, 1], label="a"))': chart('scatter', [
    series('a', [1, 1], [null, null]),
  ]),

  'plt.bar(wide.index, wide.a, label="a"); plt.xlabel("Day"); plt.twinx().plot(wide.index, wide.b, label="b")':
    [
      chart('bar', SHOP_BARS.slice(0, 2)),
      chart('line', shops('Mon', 'Tue').slice(1), { x_label: 'Day' }),
    ],
  'dated("D").plot(secondary_y=True, mark_right=False)': onDays('01-04', '01-05', '01-06'),
  'plt.subplots(2, 2)[1][0, 0].plot([1, 2], [1, 2], label="a")': chart('line', RISING),
  'plt.subplots()': null,
  'sns.heatmap(wide, annot=True)': UNKNOWN,
  'sns.violinplot(many, x="shop", y="sold")': UNKNOWN,
  'sns.boxenplot(many, x="shop", y="sold")': UNKNOWN,
  'plt.boxplot([1, 2, np.nan])': UNKNOWN,
  'plt.polar([1, 2])': UNKNOWN,
};
