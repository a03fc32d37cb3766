<?xml version="1.0" encoding="UTF-8"?>
<channel name="keyboards" version="1.0">
  <property name="Default" type="empty">
    <!-- On a busy node xdotool can be late to release a key, which would then be typed several times. -->
    <property name="KeyRepeat" type="bool" value="false"/>
  </property>
</channel>
